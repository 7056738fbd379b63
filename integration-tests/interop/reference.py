"""What transformers makes of some models, in float32.

Usage: reference.py logits|scores|pairs RESULTS.safetensors MODEL...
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
CLAIMS = ["The clock is slow.", "The clock is not slow.", "A café sells 2 kinds of tea."]
PAIRS = [(text, claim) for text in [CLAIMS[0], CONTEXT, ENGLISH] for claim in CLAIMS]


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


def pairs(name):
    model, tokenizer = load(AutoModelForSequenceClassification, name)
    # RoBERTa's first two positions are not for tokens.
    limit = model.config.max_position_embeddings - 2 * (model.config.model_type == "roberta")
    batches = [
        tokenizer([pair], truncation=True, max_length=limit, return_tensors="pt") for pair in PAIRS
    ]
    return {"pairs": torch.cat([model(**batch).logits for batch in batches])}


job, results, *names = sys.argv[1:]
with torch.no_grad():
    tensors = {
        f"{number}.{key}": value
        for number, name in enumerate(names)
        for key, value in {"logits": logits, "scores": scores, "pairs": pairs}[job](name).items()
    }
inputs = {"context": CONTEXT, "candidates": CANDIDATES, "pairs": PAIRS}
save_file(tensors, results, {"inputs": json.dumps(inputs)})
