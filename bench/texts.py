"""Long texts that people wrote."""

import json
from pydoc_data.topics import topics

from .environment import pandalm_folder


def manual() -> str:
    """Python's language reference, without the paragraphs that several topics repeat."""
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(" ".join(part.split()) for part in paragraphs))


def requests() -> str:
    """What people ask of models in PandaLM's test set, each request once."""
    rows = json.loads((pandalm_folder() / "testset-v1.json").read_text())
    return "\n\n".join(dict.fromkeys(f"{row['instruction']} {row['input']}" for row in rows))
