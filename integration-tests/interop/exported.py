"""Loads an export as a user would, and prints its prompt for a chat, and what it then does.

Usage: exported.py FOLDER MESSAGES_JSON
"""

import json
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

folder, messages = sys.argv[1], json.loads(sys.argv[2])
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder)
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
read = inputs["input_ids"].shape[1]
found = {
    "prompt": tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False),
    "prompt_tokens": read,
    "bos_token": tokenizer.bos_token,
    "temperature": model.generation_config.temperature,
    "top_k": model.generation_config.top_k,
    "written": model.generate(**inputs, tokenizer=tokenizer).shape[1] - read,
}
print(json.dumps(found))
