"""Saves an untrained OLMo, which vLLM runs and Tiltyard's engine does not.

Usage: olmo.py TOKENIZER OUT
"""

import sys

import torch
from transformers import AutoTokenizer, OlmoConfig, OlmoForCausalLM

TOKENIZER, OUT = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
tokenizer.save_pretrained(OUT)
config = OlmoConfig(
    vocab_size=len(tokenizer),
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=2,
    eos_token_id=tokenizer.eos_token_id,
)
torch.manual_seed(1)
OlmoForCausalLM(config).to(torch.bfloat16).save_pretrained(OUT)
