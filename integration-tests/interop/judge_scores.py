"""Prints the scores that transformers gives the two sides of each pair, with its default settings.

Usage: judge_scores.py JUDGE PAIRS
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

judge, pairs = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(judge)
model, loading = AutoModelForSequenceClassification.from_pretrained(judge, output_loading_info=True)
assert not any(loading.values()), loading


@torch.no_grad()
def score(prompt: str, reply: str) -> float:
    chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    return model(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()


rows = map(json.loads, Path(pairs).read_bytes().splitlines())
sides = ("chosen", "rejected")
print(json.dumps([[score(row["prompt"], row[side]) for side in sides] for row in rows]))
