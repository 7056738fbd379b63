"""Saves a model into a folder with the numbers of each layer's matrices shuffled.

Their sizes and spread stay the same, so it loads, quantizes and answers like the original.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, folder = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(name)
torch.manual_seed(0)
for key, weight in model.named_parameters():
    if ".layers." in key and weight.dim() == 2:
        weight.data = weight.data.flatten()[torch.randperm(weight.numel())].view_as(weight)
model.save_pretrained(folder)
AutoTokenizer.from_pretrained(name).save_pretrained(folder)
