"""Whether a service stays within what it reserved, under the heaviest loads that it takes."""

import json
import random
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .environment import ENGLISH, Environment, peak_bytes
from .figures import Figure, at_most
from .running import Platform

CALLERS = 48
BODY_BYTES = 1_000_000
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
ENDLESS = {"ignore_eos": True, "temperature": 2}

type Load = list[tuple[str, dict[str, object]]]


def loads() -> dict[str, Load]:
    seeded, words = random.Random(1), ENGLISH.read_text().split()

    def tokens(count: int) -> list[int]:
        return [seeded.randrange(100, 40_000) for _ in range(count)]

    def chat(text: str, turns: int = 1) -> dict[str, object]:
        return {"messages": [{"role": "user", "content": text}] * turns, "max_tokens": 1}

    prose = " ".join(seeded.choices(words, k=BODY_BYTES // 7))[: BODY_BYTES * 9 // 10]
    # Each of its bytes is a token, which is what costs a tokenizer most.
    dense = "1 " * (BODY_BYTES // 2)
    reports = {"n": 48, "max_tokens": 64, "logprobs": True, "top_logprobs": 20}
    return {
        "prompts that fill the prefix cache and the pool": [
            (TEXT, {"prompt": tokens(size), "max_tokens": 1}) for size in [700] * 20 + [8000]
        ],
        "128 candidates, and scored prompts": [
            (TEXT, {"prompt": tokens(17), "n": 128, "max_tokens": 48} | ENDLESS),
            *[(TEXT, {"prompt": tokens(900), "echo": True, "logprobs": 20}) for _ in range(4)],
        ],
        "the largest reports of log-probabilities": [(CHAT, chat("Hi") | reports | ENDLESS)] * 3,
        "the largest bodies": [
            (TEXT, {"prompt": prose}),
            (TEXT, {"prompt": dense}),
            (TEXT, {"prompt": [1] * (BODY_BYTES // 3)}),
            (CHAT, chat(dense[: BODY_BYTES // 2 - 20_000])),
            (CHAT, chat("", BODY_BYTES // 40) | {"n": 0}),
        ]
        * 8,
    }


def send(predictor: Path, number: int, route: str, request: dict[str, object]) -> int:
    """Every third is in the background. Returns the status."""
    url, key = ((predictor / name).read_text().strip() for name in ("url", "key"))
    headers = {"Authorization": f"Bearer {key}"}
    if number % 3 == 2:
        headers["tiltyard-priority"] = "background"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    post = urllib.request.Request(url + route, json.dumps(request).encode(), headers)
    try:
        with opener.open(post) as response:
            response.read()
            return int(response.status)
    except urllib.error.HTTPError as refusal:
        return refusal.code


def run(environment: Environment) -> Iterator[Figure]:
    with environment.scratch() as data:
        platform = Platform(environment.programs, data)
        with platform.up(), ThreadPoolExecutor(CALLERS) as callers:
            platform.text("submit", environment.smollm2("135M"), "--wait")
            (predictor,) = platform.predictors()
            pid = int((predictor / "pid").read_text())
            reserved = json.loads((predictor / "size").read_text())["memory_bytes"]
            each = loads()
            each["all of those at once"] = [request for load in each.values() for request in load]
            for name, load in each.items():
                sent = [callers.submit(send, predictor, at, *it) for at, it in enumerate(load)]
                statuses = sorted({future.result() for future in sent})
                assert set(statuses) <= {200, 400, 429}, statuses
                yield at_most(f"{name} {statuses}", peak_bytes(pid) / 1e6, reserved / 1e6, "MB")
