"""The tokens that transformers' apply_chat_template gives.

Usage: chat_templates.py FOLDER MESSAGES_JSON [FOLDER MESSAGES_JSON]...
"""

import json
import sys

from transformers import AutoTokenizer


def tokens(folder: str, messages: str) -> object:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = json.loads(messages)
    return tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, enable_thinking=False, return_dict=False
    )


pairs = zip(sys.argv[1::2], sys.argv[2::2], strict=True)
print(json.dumps([tokens(folder, messages) for folder, messages in pairs]))
