"""Saves adapters of every kind with peft, and what each computes before any merging.

Usage: adapters.py FOLDER
"""

import json
import sys
import warnings
from pathlib import Path

import torch
import transformers
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXT = (FIXTURES / "english.txt").read_text()[:150]
OUT = Path(sys.argv[1])
TIED, UNTIED, BIASED = "tiny-llama", "odd-llama", "biased-llama"
ATTENTION = ["q_proj", "v_proj"]
TABLES = ["embed_tokens", "lm_head"]
ADDED = "<|pirate|>"
FAMILIES = ["gemma3", "gemma4", "gemma4-moe", "ministral3", "phi3", "smollm3"]
FAMILIES += ["qwen3-moe", "qwen3_5", "qwen3_5-moe"]
MLP = ["gate_proj", "up_proj", "down_proj"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]


def lora(targets="all-linear", task="CAUSAL_LM", **settings):
    return LoraConfig(task_type=task, r=4, lora_alpha=8, target_modules=targets, **settings)


CASES = {
    "plain": (TIED, lora()),
    "pickled": (TIED, lora(task=None)),
    "rslora": (TIED, lora(use_rslora=True)),
    "dora": (UNTIED, lora([*ATTENTION, "down_proj", *TABLES], use_dora=True)),
    "patterns": (
        TIED,
        lora(
            rank_pattern={"layers.0.self_attn.q_proj": 2, r"^model\.layers\.1\..*_proj": 6},
            alpha_pattern={"proj": 100, "(up|down)_proj": 3, "down_proj": 50},
        ),
    ),
    "some-layers": (TIED, lora(ATTENTION, layers_to_transform=[1])),
    "tables": (UNTIED, lora(TABLES)),
    "tied-embedding": (TIED, lora(["embed_tokens"])),
    "tied-head": (TIED, lora(["lm_head"])),
    "kept-tied": (TIED, lora(["embed_tokens"], ensure_weight_tying=True)),
    "saved": (UNTIED, lora(modules_to_save=[*TABLES, "input_layernorm"])),
    "saved-embedding": (TIED, lora(modules_to_save=["embed_tokens"])),
    "saved-head": (TIED, lora(modules_to_save=["lm_head"])),
    "saved-tied": (TIED, lora(modules_to_save=["embed_tokens"], ensure_weight_tying=True)),
    "added-saved": (TIED, lora(modules_to_save=TABLES)),
    "added-frozen": (TIED, lora()),
    "added-adapted": (UNTIED, lora(TABLES)),
    "added-rows": (TIED, lora(trainable_token_indices=[384, 7])),
    "rows": (TIED, lora(trainable_token_indices=[7, 40])),
    "rows-apart": (UNTIED, lora(trainable_token_indices={"embed_tokens": [7], "lm_head": [9, 3]})),
    "biases": (BIASED, lora(ATTENTION, bias="all")),
    "lora-bias": (BIASED, lora(ATTENTION, lora_bias=True)),
    "mixtral": ("tiny-mixtral", lora(ATTENTION)),
    "mixtral-experts": ("tiny-mixtral", lora()),
    **{family: (f"tiny-{family}", lora()) for family in FAMILIES},
    "by-old-names": ("tiny-qwen3-moe", lora([*ATTENTION, *MLP])),
    "stacks": ("tiny-gemma4-moe", lora(ATTENTION, target_parameters=STACKS)),
    "first-stack": ("tiny-qwen3_5-moe", lora(ATTENTION, target_parameters=STACKS[:1])),
    "stacked-base": (
        "tiny-qwen3-moe",
        lora([], target_parameters=STACKS[1:], alpha_pattern={"down_proj": 30}),
    ),
    "added-wrapped": ("tiny-gemma3", lora(modules_to_save=TABLES)),
    "reward-qwen3_5": ("tiny-qwen3_5", lora(task="SEQ_CLS")),
    "reward-deberta": ("tiny-deberta", lora(["query_proj", "key_proj", "value_proj"], "SEQ_CLS")),
    "reward-modernbert": ("tiny-modernbert", lora(task="SEQ_CLS")),
    "reward": (UNTIED, lora(task="SEQ_CLS")),
    "reward-gpt2": ("tiny-reward", lora(["c_attn", "c_proj"], "SEQ_CLS", use_dora=True)),
    "reward-bert": ("tiny-bert", lora(["query", "value"], "SEQ_CLS")),
    "refused-ia3": (TIED, IA3Config(task_type="CAUSAL_LM")),
    "refused-prompt": (TIED, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
    "refused-pissa": (TIED, lora(init_lora_weights="pissa")),
    "refused-layer_replication": (TIED, lora(layer_replication=[(0, 2), (1, 2)])),
}


def load(folder, **options):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    return getattr(transformers, name).from_pretrained(folder, **options)


def base_in_float32(name, is_stacked):
    """So that rounding the merged weights hides no mistake."""
    folder = OUT / ("stacked" if is_stacked else "bases") / name
    model = load(FIXTURES / name, dtype=torch.float32)
    model.save_pretrained(folder, save_original_format=not is_stacked)
    AutoTokenizer.from_pretrained(FIXTURES / name).save_pretrained(folder)
    return folder


def run(name, base, config):
    base, folder = base_in_float32(base, name == "stacked-base"), OUT / name
    tokenizer, text = AutoTokenizer.from_pretrained(base), TEXT
    if name.startswith("reward"):
        labels = {"num_labels": 1, "ignore_mismatched_sizes": True}
        model = AutoModelForSequenceClassification.from_pretrained(base, **labels)
    else:
        model = load(base)
    if name.startswith("added"):
        tokenizer.add_tokens([ADDED])
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=8)
        text = ADDED + text
    model = get_peft_model(model, config).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder, safe_serialization=name != "pickled")
    limit = model.config.get_text_config().max_position_embeddings
    tokens = torch.tensor(tokenizer.encode(text, truncation=True, max_length=limit))
    return {f"{name}.tokens": tokens.int(), f"{name}.logits": model(tokens[None]).logits[0]}


warnings.simplefilter("ignore")
torch.manual_seed(1)
with torch.no_grad():
    results = {key: it for name, case in CASES.items() for key, it in run(name, *case).items()}
inputs = {"cases": list(CASES), "text": TEXT, "added": ADDED}
save_file(results, OUT / "results.safetensors", {"inputs": json.dumps(inputs)})
