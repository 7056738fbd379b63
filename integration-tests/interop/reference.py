"""What transformers makes of some models, in float32.

Usage: reference.py logits|scores RESULTS.safetensors MODEL...
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

ENGLISH = (Path(__file__).parents[1] / "fixtures" / "english.txt").read_text()
CONTEXT = ENGLISH[:800] + "\nMender:"
CANDIDATES = [f" {line[:250]}" for line in ENGLISH.splitlines()[8:] if line][:16]


def load(kind, name):
    model, report = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model, AutoTokenizer.from_pretrained(name)


def logits(name):
    model, tokenizer = load(AutoModelForCausalLM, name)
    limit = min(512, model.config.max_position_embeddings)
    tokens = torch.tensor(tokenizer.encode(ENGLISH)[:limit])
    return {"tokens": tokens.int(), "logits": model(tokens[None]).logits[0]}


def scores(name):
    model, tokenizer = load(AutoModelForSequenceClassification, name)
    texts = [torch.tensor([tokenizer.encode(CONTEXT + candidate)]) for candidate in CANDIDATES]
    return {"scores": torch.stack([model(text).logits[0, 1] for text in texts])}


job, results, *names = sys.argv[1:]
with torch.no_grad():
    tensors = {
        f"{number}.{key}": value
        for number, name in enumerate(names)
        for key, value in {"logits": logits, "scores": scores}[job](name).items()
    }
save_file(tensors, results, {"inputs": json.dumps({"context": CONTEXT, "candidates": CANDIDATES})})
