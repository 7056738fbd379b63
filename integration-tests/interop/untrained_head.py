"""Saves a trained encoder as a classifier whose last layer is seeded noise.

Usage: untrained_head.py MODEL FOLDER
"""

import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name, folder = sys.argv[1:]
torch.manual_seed(0)
AutoModelForSequenceClassification.from_pretrained(name).save_pretrained(folder)
AutoTokenizer.from_pretrained(name).save_pretrained(folder)
