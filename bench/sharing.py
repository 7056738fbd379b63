"""What a further setting of a model costs, and what a model that was unloaded costs its caller."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .environment import Environment, peak_bytes
from .figures import Figure, at_most, side_by_side, timed
from .gateway import caller
from .running import Platform

SETTINGS = 20
ROUNDS = 7
REQUEST = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 16, "seed": 1}


def latest(platform: Platform) -> str:
    return str(platform.json("list")[-1]["submission_id"])


def cost(platform: Platform, submissions: list[str]) -> tuple[int, int]:
    """Stored bytes and the predictors' peak memory, after one chat for each setting of a sweep."""
    for submission in submissions:
        platform.until_at_rest(submission)
    for turn in range(SETTINGS):
        platform.text("chat", submissions[turn % len(submissions)], "-m", f"Name {turn} birds.")
    files = (platform.data / "store").rglob("*")
    pids = [int((folder / "pid").read_text()) for folder in platform.predictors()]
    return sum(file.stat().st_size for file in files if file.is_file()), sum(map(peak_bytes, pids))


def sweep(platform: Platform, model: Path) -> Iterator[Figure]:
    platform.text("submit", model, "--set", "max_output_tokens=64", "--wait")
    submissions, seconds = [latest(platform)], []
    stored, memory = cost(platform, submissions)
    for step in range(1, SETTINGS):
        command = ["resubmit", submissions[0], "--set", f"temperature={step / 20}", "--wait"]
        seconds.append(timed(partial(platform.text, *command)))
        submissions.append(latest(platform))
    all_stored, all_memory = cost(platform, submissions)
    yield Figure("one setting", f"{stored / 1e6:.0f} MB stored, {memory / 1e6:.0f} MB of memory")
    yield at_most(f"storage of {SETTINGS} settings", all_stored / stored, 1.05, "times")
    yield at_most(f"memory of {SETTINGS} settings", all_memory / memory, 1.2, "times")
    yield at_most("a further setting, resubmit to deployed", statistics.median(seconds), 1, "s")
    yield Figure("the slowest of those", f"{max(seconds):.2f} s")
    for submission in submissions[1:]:
        platform.text("teardown", submission, "--wait")


def first_reply(platform: Platform, connection: dict[str, str], first: str) -> Figure:
    """On a platform with room for one service, a chat with the other model unloads the first."""
    platform.text("resubmit", first, "--set", "quantization=int4", "--wait")
    other = latest(platform)
    platform.until_at_rest(other)
    ask, unload = (
        caller(
            connection["http"], connection["token"], "/v1/chat/completions", REQUEST | {"model": it}
        )
        for it in (first, other)
    )
    _, unloaded, loaded = side_by_side(ROUNDS, unload, ask, ask)
    assert len(platform.predictors()) == 1
    return at_most(
        "the first reply of an unloaded model, beyond a loaded one's", unloaded - loaded, 1, "s"
    )


def run(environment: Environment) -> Iterator[Figure]:
    with environment.scratch() as data:
        platform = Platform(environment.programs, data)
        with platform.up():
            yield from sweep(platform, environment.smollm2("135M"))
            (predictor,) = platform.predictors()
            reserved = json.loads((predictor / "size").read_text())["memory_bytes"]
            first = platform.json("list")[0]["submission_id"]
        with platform.up(TILTYARD_MEMORY_BUDGET=str(reserved * 3 // 2)) as connection:
            yield first_reply(platform, connection, first)
