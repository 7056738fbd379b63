"""Training a judge: its agreement with people, its time beside PyTorch's, and how it scales."""

import json
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from . import torch_judge
from .environment import ENGLISH, PEAK_KILOBYTES, ROOT, Environment, output_of, pandalm_folder
from .figures import Figure, at_most, side_by_side, speedup, timed


@dataclass(frozen=True)
class Trained:
    seconds: float
    peak_bytes: int
    card: str


def train(environment: Environment, base: Path, pairs: Path) -> Trained:
    with environment.scratch() as out:
        command = [environment.programs / "tiltyard", "reward", "train", pairs]
        started = time.perf_counter()
        peak = output_of(
            sys.executable, "-c", PEAK_KILOBYTES, *command, "--base", base, "--out", out
        )
        seconds = time.perf_counter() - started
        return Trained(seconds, int(peak) * 1024, (out / "README.md").read_text())


def pandalm(folder: Path) -> Path:
    script = ROOT / "integration-tests/interop/pandalm.py"
    (folder / "pandalm").write_text(output_of(sys.executable, script, pandalm_folder()))
    return folder / "pandalm"


def made_up(file: Path, pairs: int, prompt_words: int) -> Path:
    """Each prompt has two replies of English, which beat two whose words are shuffled."""
    seeded, words = random.Random(1), ENGLISH.read_text().split()

    def passage() -> list[str]:
        start = seeded.randrange(len(words) - 12)
        return words[start : start + 12]

    rows = []
    for _ in range(pairs // 4):
        prompt = " ".join(seeded.choices(words, k=prompt_words))
        good = [" ".join(passage()) for _ in range(2)]
        bad = [" ".join(seeded.sample(passage(), 12)) for _ in range(2)]
        rows += [{"prompt": prompt, "chosen": a, "rejected": b} for a in good for b in bad]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def finding(trained: Trained) -> str:
    return next(line for line in trained.card.splitlines() if line.startswith("The judge agrees"))


def run(environment: Environment) -> Iterator[Figure]:
    torch.set_num_threads(environment.threads)
    base, runs, theirs = environment.smollm2("135M"), [], {}

    def ours() -> float:
        runs.append(train(environment, base, pairs))
        return runs[-1].seconds

    def peer(dtype: Any) -> float:
        return timed(lambda: theirs.update({dtype: torch_judge.train(base, pairs, dtype)}))

    with environment.scratch() as scratch:
        pairs = pandalm(scratch)
        # Without instructions of its own, bfloat16 is many times slower than float32.
        has_bfloat16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
        dtypes = [torch.float32, torch.bfloat16][: 1 + has_bfloat16]
        seconds, *others = side_by_side(3, ours, *(partial(peer, dtype) for dtype in dtypes))
    yield Figure("PandaLM, SmolLM2-135M", finding(runs[0]))
    yield Figure("peak memory", f"{max(it.peak_bytes for it in runs) / 1e6:.0f} MB")
    for dtype, other in zip(dtypes, others, strict=True):
        name = f"PyTorch ({dtype}, agreeing on {theirs[dtype]:.1%})"
        yield speedup("training on it", seconds, name, other, 1.5)


def run_scaling(environment: Environment) -> Iterator[Figure]:
    """The long prompts both fill the window, up to which the KV cache grows."""
    base, runs = environment.smollm2("135M"), []
    for pairs, words in [(1000, 12), (10_000, 12), (52, 8000), (52, 32_000)]:
        with environment.scratch() as scratch:
            runs.append(train(environment, base, made_up(scratch / "pairs", pairs, words)))
        cost = f"{runs[-1].seconds:.1f} s, {runs[-1].peak_bytes / 1e6:.0f} MB"
        yield Figure(f"{pairs} pairs with prompts of {words} words", cost)
    few, many, long, longer = runs
    yield at_most("time of ten times the pairs", many.seconds / few.seconds, 11, "times")
    yield at_most(
        "memory of four times the text", longer.peak_bytes / long.peak_bytes, 1.2, "times"
    )


def run_large(environment: Environment) -> Iterator[Figure]:
    with environment.scratch() as scratch:
        trained = train(environment, environment.smollm2("1.7B"), pandalm(scratch))
    cost = f"{trained.seconds:.0f} s, {trained.peak_bytes / 1e6:.0f} MB"
    yield Figure("PandaLM, SmolLM2-1.7B", f"{finding(trained)} {cost}")
