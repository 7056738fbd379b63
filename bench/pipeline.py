"""From `submit` to `deployed`: what the platform adds to the work itself."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .figures import Figure, at_most
from .workshop import Workshop, output_of

ROUNDS = 5
START_SECONDS = 120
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
        command = [str(workshop.programs / "tiltyard"), "--data-dir", str(data)]
        tiltyard = partial(output_of, *command)
        with subprocess.Popen([*command, "up", "--port", "0"], stderr=subprocess.DEVNULL) as up:
            try:
                deadline = time.monotonic() + START_SECONDS
                while not (data / "connection.json").exists():
                    assert up.poll() is None and time.monotonic() < deadline, "up did not start"
                    time.sleep(0.1)
                for _ in range(ROUNDS):
                    started = time.perf_counter()
                    log = tiltyard("submit", model, "--wait")
                    totals.append(time.perf_counter() - started)
                    work = [float(seconds) for seconds in re.findall(WORK, log)]
                    assert len(work) == 7, log
                    extras.append(totals[-1] - sum(work) - loading)
                    latest = json.loads(tiltyard("list", "--json"))[-1]["submission_id"]
                    tiltyard("teardown", latest, "--wait")
            finally:
                up.terminate()
    yield Figure("135M, submit to deployed", f"{statistics.median(totals):.2f} s")
    yield at_most("of which is not the work itself", statistics.median(extras), 1, "s")
