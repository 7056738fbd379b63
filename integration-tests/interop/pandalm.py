"""Prints PandaLM's test set (Wang et al., Apache-2.0) as TRL's pairs, by its annotators' majority.

Usage: pandalm.py FOLDER
"""

import json
import sys
from pathlib import Path

for row in json.loads((Path(sys.argv[1]) / "testset-v1.json").read_text()):
    labels = [row[f"annotator{number}"] for number in (1, 2, 3)]
    # A few replies were saved as JSON's `true`.
    replies = [str(row[f"response{side}"]).strip() for side in (1, 2)]
    if labels.count(2) >= 2:
        replies.reverse()
    elif labels.count(1) < 2:
        continue
    if all(replies) and replies[0] != replies[1]:
        prompt = f"{row['instruction']}\n\n{row['input']}".strip()
        print(json.dumps({"prompt": prompt, "chosen": replies[0], "rejected": replies[1]}))
