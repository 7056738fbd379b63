"""From `submit` to `deployed`: what the platform adds to the work itself."""

import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from .environment import Environment
from .figures import Figure, at_most
from .running import Platform

ROUNDS = 5
# The log's own times for quantizing and for each stress request.
WORK = r"(?:quantized model in|inference request in|answered within) ([\d.]+)s"


def loading_seconds(environment: Environment, artifact: Path) -> float:
    started = time.perf_counter()
    with environment.predictor(artifact):
        return time.perf_counter() - started


def run(environment: Environment) -> Iterator[Figure]:
    model, totals, extras = environment.smollm2("135M"), [], []
    with environment.artifact(model) as artifact:
        loading = statistics.median(loading_seconds(environment, artifact) for _ in range(ROUNDS))
    with environment.scratch() as data:
        platform = Platform(environment.programs, data)
        with platform.up():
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
