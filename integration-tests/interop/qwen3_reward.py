"""Saves a seeded Qwen3 reward model with Qwen3's public chat template, and prints its scores.

Usage: qwen3_reward.py BASE OUT QUESTION REPLIES_JSON
"""

import json
import sys
from importlib.metadata import distribution
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

base, out, question, replies = sys.argv[1:]
template = Path(distribution("trl").locate_file("trl/chat_templates/qwen3.jinja")).read_text()
tokenizer = AutoTokenizer.from_pretrained(base, chat_template=template)
torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(base, num_labels=1, dtype=torch.float32)
model.save_pretrained(out)
tokenizer.save_pretrained(out)


@torch.no_grad()
def score(reply: str) -> float:
    chat = [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
    return model(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()


print(json.dumps([score(reply) for reply in json.loads(replies)]))
