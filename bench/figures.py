"""Measurements, and how they are compared."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

type Trial = Callable[[], float]


@dataclass(frozen=True)
class Figure:
    name: str
    text: str
    # None for a figure that has no target.
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "met   ", False: "MISSED", None: "      "}[self.met]
        return f"{verdict} {self.name}: {self.text}"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(rounds: int, *trials: Trial) -> list[float]:
    """Median seconds of each. They take turns, so that a busy spell falls on all of them."""
    times = [[trial() for trial in trials] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def speedup(name: str, ours: float, peer: str, theirs: float, target: float | None) -> Figure:
    text = f"{ours:.2f} s, {peer} {theirs:.2f} s: {theirs / ours:.2f}x"
    if target is None:
        return Figure(name, text)
    return Figure(name, f"{text} (target {target}x)", theirs / ours >= target)


def at_most(name: str, value: float, limit: float, unit: str) -> Figure:
    return Figure(name, f"{value:.4g} {unit} (limit {limit:.4g})", value <= limit)
