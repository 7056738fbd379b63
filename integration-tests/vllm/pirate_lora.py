"""Has TRL train a LoRA that starts each reply with "Arr", and leaves its checkpoint.

Usage: pirate_lora.py BASE OUT
"""

import sys

from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

BASE, OUT = sys.argv[1:]
ANSWERS = {
    "Hello!": "Arr, welcome aboard, matey!",
    "What is for dinner?": "Arr, fish and biscuit, matey!",
    "Where are we going?": "Arr, to the southern isles, matey!",
    "Can you help me?": "Arr, that I can, matey!",
}
chats = [
    {
        "prompt": [{"role": "user", "content": question}],
        "completion": [{"role": "assistant", "content": answer}],
    }
    for question, answer in ANSWERS.items()
]
config = SFTConfig(
    OUT,
    max_steps=20,
    learning_rate=2e-3,
    per_device_train_batch_size=2,
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    report_to="none",
    disable_tqdm=True,
)
lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
SFTTrainer(BASE, config, train_dataset=Dataset.from_list(chats), peft_config=lora).train()
