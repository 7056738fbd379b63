"""Best of 16 beside llama.cpp, on checkpoints of seeded noise in the shapes of other families."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from .environment import Environment
from .figures import Figure, side_by_side, speedup
from .workload import Workload

WORKLOAD, ROUNDS, TARGET = Workload(512, 16, 64), 3, 1.5
# llama.cpp runs with whichever of these is fastest for the model.
PEER_FLAGS = ["-fa on -kvu", "-fa off -kvu"]
# Also with a cache for each candidate, which fails on recurrent states.
FLAGS_FOR_WINDOWS = [*PEER_FLAGS, "-fa on -c 12288"]
GEMMA: dict[str, Any] = {
    "model_type": "gemma3_text",
    "vocab_size": 262_144,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "sliding_window": 512,
}
SHAPES: dict[str, dict[str, Any]] = {
    "Gemma-3-270M": GEMMA
    | {"hidden_size": 640, "intermediate_size": 2048, "num_hidden_layers": 18},
    "Gemma-3-1B": GEMMA | {"hidden_size": 1152, "intermediate_size": 6912, "num_hidden_layers": 26},
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
    },
}


def generated(environment: Environment, name: str) -> Path:
    """With SmolLM2's tokenizer, padded so that sampling has as many tokens to choose from."""
    folder = environment.work / "models" / name
    if not folder.exists():
        config, unfinished = AutoConfig.for_model(**SHAPES[name]), folder.with_name(f"{name}.part")
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(unfinished)
        saved = json.loads((environment.smollm2("135M") / "tokenizer.json").read_text())
        vocabulary = saved["model"]["vocab"]
        vocabulary |= {f"spare{it}": it for it in range(len(vocabulary), config.vocab_size)}
        (unfinished / "tokenizer.json").write_text(json.dumps(saved))
        (unfinished / "tokenizer_config.json").write_text(
            '{"tokenizer_class": "TokenizersBackend"}'
        )
        unfinished.rename(folder)
    return folder


def run(environment: Environment) -> Iterator[Figure]:
    for name in SHAPES:
        model = generated(environment, name)
        prompt = WORKLOAD.prompt_for(model)
        peer = partial(WORKLOAD.llama_cpp, environment, environment.gguf(model, "Q8_0"))
        with environment.artifact(model) as artifact, environment.predictor(artifact) as server:
            flags = min(FLAGS_FOR_WINDOWS if "Gemma" in name else PEER_FLAGS, key=peer)
            trials = partial(WORKLOAD.ours, server, prompt), partial(peer, flags)
            our_time, their_time = side_by_side(ROUNDS, *trials)
        yield speedup(name, our_time, f"Q8_0 {flags}", their_time, TARGET)
