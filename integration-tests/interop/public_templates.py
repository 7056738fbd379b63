"""What transformers makes of some chats under each public chat template that TRL ships.

Usage: public_templates.py CHATS_JSON TOKENS_JSON

Prints a line for each template: its name, its source, and for each chat its text or null. A chat
that ends with the assistant's turn is closed, and any other asks for a reply, once without thoughts
and once with.
"""

import json
import sys
from importlib.metadata import distribution
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

CHATS, TOKENS = map(json.loads, sys.argv[1:])


def render(source: str, chat: list[dict[str, str]], thinks: bool) -> str | None:
    is_open = chat[-1]["role"] != "assistant"
    options = {"add_generation_prompt": True, "enable_thinking": thinks} if is_open else {}
    try:
        return render_jinja_template([chat], chat_template=source, **options, **TOKENS)[0][0]
    except Exception:
        return None


for path in sorted(Path(distribution("trl").locate_file("trl/chat_templates")).glob("*.jinja")):
    source = path.read_text()
    texts = [render(source, chat, thinks) for thinks in [False, True] for chat in CHATS]
    print(json.dumps([path.stem, source, texts]))
