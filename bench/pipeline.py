"""From `submit` to `deployed`: what the platform adds to the work itself."""

import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from .figures import Figure, at_most
from .running import Platform
from .workshop import Workshop

ROUNDS = 5
# The log's own times for quantizing and for each stress request.
WORK = r"(?:quantized model in|inference request in|answered within) ([\d.]+)s"


def loading_seconds(workshop: Workshop, artifact: Path) -> float:
    started = time.perf_counter()
    with workshop.predictor(artifact):
        return time.perf_counter() - started


def run(workshop: Workshop) -> Iterator[Figure]:
    model, totals, extras = workshop.smollm2("135M"), [], []
    with workshop.artifact(model) as artifact:
        loading = statistics.median(loading_seconds(workshop, artifact) for _ in range(ROUNDS))
    with workshop.scratch() as data:
        platform = Platform(workshop.programs, data)
        # With no cache, so that every round quantizes.
        with platform.up(TILTYARD_CACHE_SIZE="0"):
            for _ in range(ROUNDS):
                started = time.perf_counter()
                log = platform.text("submit", model, "--wait")
                totals.append(time.perf_counter() - started)
                work = [float(seconds) for seconds in re.findall(WORK, log)]
                assert len(work) == 7, log
                extras.append(totals[-1] - sum(work) - loading)
                platform.text("teardown", platform.json("list")[-1]["submission_id"], "--wait")
    yield Figure("135M, submit to deployed", f"{statistics.median(totals):.2f} s")
    yield at_most("of which is not the work itself", statistics.median(extras), 1, "s")
