"""Mean KL divergence from float32, over two windows of 512 tokens of English."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from .environment import ENGLISH, Environment
from .figures import Figure, at_most

WINDOW, WINDOWS = 512, 2
# The positions that llama-perplexity scores.
SECOND_HALF = slice(WINDOW // 2, WINDOW - 1)


def our_kl(environment: Environment, model: Path, scheme: str, windows: Any, reference: Any) -> Any:
    """For each position of each window."""
    logits = []
    with environment.artifact(model, scheme) as artifact:
        for window in windows.tolist():
            command = [
                str(environment.programs / "examples/logits"),
                str(artifact),
                *map(str, window),
            ]
            raw = bytearray(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            logits.append(torch.frombuffer(raw, dtype=torch.float32).view(WINDOW, -1))
    return (reference.exp() * (reference - torch.stack(logits).log_softmax(-1))).sum(-1)


def their_kl(environment: Environment, model: Path, kinds: list[str]) -> Iterator[float]:
    with environment.scratch() as scratch:
        options = ["-f", ENGLISH, "-c", WINDOW, "--chunks", WINDOWS, "-t", environment.threads]
        options += ["--kl-divergence-base", scratch / "float32"]
        environment.llama("perplexity", "-m", environment.gguf(model, "f32"), *options)
        for kind in kinds:
            gguf = environment.gguf(model, kind)
            report = environment.llama("perplexity", "-m", gguf, "--kl-divergence", *options)
            yield float(re.findall(r"Mean\s+KLD:\s+([\d.]+)", report)[0])


def run(environment: Environment) -> Iterator[Figure]:
    for size in ["135M", "360M", "1.7B"]:
        model = environment.smollm2(size)
        tokens = AutoTokenizer.from_pretrained(model).encode(ENGLISH.read_text())
        windows = torch.tensor(tokens[: WINDOW * WINDOWS]).view(WINDOWS, WINDOW)
        with torch.inference_mode():
            original = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
            reference = original(windows).logits.log_softmax(-1)
            del original
        int8, int4 = (our_kl(environment, model, s, windows, reference) for s in ["int8", "int4"])
        q8_0, q4_0 = their_kl(environment, model, ["Q8_0", "Q4_0"])
        yield at_most(f"{size} int8, all positions", float(int8.mean()), 0.01, "nats")
        eight, four = (float(kl[:, SECOND_HALF].mean()) for kl in (int8, int4))
        yield Figure(f"{size} int8, second halves", f"{eight:.4f} nats, Q8_0 {q8_0:.4f}")
        text = f"{four:.4f} nats, Q4_0 {q4_0:.4f}"
        yield Figure(f"{size} int4, second halves", text, four <= q4_0)
