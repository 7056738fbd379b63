"""Mean KL divergence from float32, on text that people wrote."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from . import texts
from .environment import Environment
from .figures import Figure, at_most

LONG, INT8_LIMIT = 4096, 0.005
SHORT, SHORT_WINDOWS = 512, 12
# The positions of a short window that llama-perplexity scores.
SECOND_HALF = slice(SHORT // 2, SHORT - 1)


def our_kl(
    environment: Environment, artifact: Path, original: Any, windows: list[list[int]]
) -> Any:
    """For each position of each window."""
    kls = []
    for window in windows:
        command = [str(environment.programs / "examples/logits"), str(artifact), *map(str, window)]
        raw = bytearray(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        ours = torch.frombuffer(raw, dtype=torch.float32).view(len(window), -1).log_softmax(-1)
        with torch.inference_mode():
            reference = original(torch.tensor([window]), use_cache=False).logits[0].log_softmax(-1)
        kls.append((reference.exp() * (reference - ours)).sum(-1))
    return torch.stack(kls)


def q4_0_kl(environment: Environment, model: Path, text: str) -> float:
    with environment.scratch() as scratch:
        (scratch / "text").write_text(text)
        options = ["-f", scratch / "text", "-c", SHORT, "--chunks", SHORT_WINDOWS]
        options += ["-t", environment.threads, "--kl-divergence-base", scratch / "float32"]
        environment.llama("perplexity", "-m", environment.gguf(model, "f32"), *options)
        gguf = environment.gguf(model, "Q4_0")
        report = environment.llama("perplexity", "-m", gguf, "--kl-divergence", *options)
    return float(re.findall(r"Mean\s+KLD:\s+([\d.]+)", report)[0])


def windows_of(tokens: list[int], size: int, count: int) -> list[list[int]]:
    assert len(tokens) >= size * count
    return [tokens[start : start + size] for start in range(0, size * count, size)]


def run(environment: Environment) -> Iterator[Figure]:
    for size in ["135M", "360M", "1.7B"]:
        model = environment.smollm2(size)
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        manual, requests = (tokenizer.encode(it).ids for it in (texts.manual(), texts.requests()))
        original = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

        with environment.artifact(model, "int8") as artifact:
            windows = windows_of(manual, LONG, 1) + windows_of(requests, LONG, 2)
            kl = our_kl(environment, artifact, original, windows)
        yield at_most(f"{size} int8, {kl.numel()} positions", float(kl.mean()), INT8_LIMIT, "nats")
        name = f"{size} int8, the last {SHORT} of each {LONG}"
        yield at_most(name, float(kl[:, -SHORT:].mean()), INT8_LIMIT, "nats")

        with environment.artifact(model, "int4") as artifact:
            kl = our_kl(environment, artifact, original, windows_of(requests, SHORT, SHORT_WINDOWS))
        del original
        ours, theirs = (
            float(kl[:, SECOND_HALF].mean()),
            q4_0_kl(environment, model, texts.requests()),
        )
        yield Figure(f"{size} int4", f"{ours:.4f} nats, Q4_0 {theirs:.4f}", ours <= theirs)
