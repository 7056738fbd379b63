"""Trains a reward model with TRL, and prints the scores that transformers then gives each pair.

Usage: reward_trainer.py BASE PAIRS OUT
"""

import json
import sys
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from trl import RewardConfig, RewardTrainer

BASE, PAIRS, OUT = sys.argv[1:]
pairs = [json.loads(line) for line in Path(PAIRS).read_bytes().splitlines()]
config = RewardConfig(
    OUT,
    max_steps=120,
    learning_rate=1e-3,
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
trainer = RewardTrainer(model=BASE, args=config, train_dataset=Dataset.from_list(pairs))
trainer.train()
trainer.save_model(OUT)

tokenizer = AutoTokenizer.from_pretrained(OUT)
model = AutoModelForSequenceClassification.from_pretrained(OUT)


@torch.no_grad()
def score(messages: list[dict[str, str]]) -> float:
    return model(**tokenizer.apply_chat_template(messages, return_tensors="pt")).logits.item()


sides = ("chosen", "rejected")
print(json.dumps([[score(pair["prompt"] + pair[side]) for side in sides] for pair in pairs]))
