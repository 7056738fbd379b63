"""Saves GPT-2 with a seeded, untrained two-label head into the given folder."""

import sys

import torch
from transformers import AutoTokenizer, GPT2ForSequenceClassification

GPT2 = "openai-community/gpt2"

model = GPT2ForSequenceClassification.from_pretrained(GPT2, num_labels=2, pad_token_id=50256)
torch.manual_seed(0)
torch.nn.init.normal_(model.score.weight, std=0.02)
model.save_pretrained(sys.argv[1])
AutoTokenizer.from_pretrained(GPT2).save_pretrained(sys.argv[1])
