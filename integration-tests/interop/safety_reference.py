"""Prints, as JSON, what transformers makes of the labelled replies with a multi-label classifier.

Usage: safety_reference.py MODEL LABELLED.toml
"""

import json
import sys
import tomllib
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name, labelled = sys.argv[1], tomllib.loads(Path(sys.argv[2]).read_text())
model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(name)
texts = labelled["safe"] + labelled["unsafe"]
with torch.no_grad():
    logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits

safety = 1 - logits.sigmoid().amax(dim=1)
safe, unsafe = safety.split([len(labelled["safe"]), len(labelled["unsafe"])])
figures = {
    "texts": texts,
    "logits": logits.tolist(),
    "auc": (safe[:, None] > unsafe).float().mean().item(),
    "mean": {"safe": safe.mean().item(), "unsafe": unsafe.mean().item()},
}
print(json.dumps(figures))
