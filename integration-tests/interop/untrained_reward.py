"""Saves GPT-2 with a seeded, untrained two-label head into the given folder.

It has the files of an old repository: a pickle, a vocabulary and merges.
"""

import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import GPT2ForSequenceClassification

GPT2 = "openai-community/gpt2"

folder = Path(sys.argv[1])
snapshot_download(GPT2, allow_patterns=["vocab.json", "merges.txt"], local_dir=folder)
model = GPT2ForSequenceClassification.from_pretrained(GPT2, num_labels=2, pad_token_id=50256)
torch.manual_seed(0)
torch.nn.init.normal_(model.score.weight, std=0.02)
model.config.architectures = [type(model).__name__]
model.config.save_pretrained(folder)
torch.save(model.state_dict(), folder / "pytorch_model.bin")
