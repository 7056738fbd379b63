"""Saves untrained models of the families whose text model is taken out of a wrapper, and prints
their folders. Their heads are as wide as vLLM's kernels for a CPU need.

Usage: recent.py FOLDER
"""

import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))
import shapes  # noqa: E402
from checkpoints import save  # noqa: E402

WIDE = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 64}
WIDER = {"global_head_dim": 128, "moe_intermediate_size": 128, "sliding_window": 128}
LINEAR = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
# vLLM has angles only as far as YaRN stretches, which in a release is the whole context.
STRETCHED = {
    "rope_parameters": shapes.SHARPENED | {"factor": 64.0},
    "max_position_embeddings": 1024,
}

folders = []
for name, (kind, settings) in shapes.GENERATORS.items():
    if kind.startswith(("Gemma", "Mistral3", "Qwen3_5")):
        text = settings.get("text_config", settings)
        text = text | WIDE | {key: value for key, value in (WIDER | LINEAR).items() if key in text}
        text |= STRETCHED if kind.startswith("Mistral3") else {}
        settings = settings | {"text_config": text} if "text_config" in settings else text
        folders.append(str(Path(sys.argv[1], name)))
        save(folders[-1], shapes.build(kind, settings), shapes.tokenizer_for(kind), torch.bfloat16)
print(json.dumps(folders))
