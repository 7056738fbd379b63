"""What the gateway adds to a request: the same completion through it, and at the predictor."""

import http.client
import json
from collections.abc import Iterator

from .environment import ROOT, Environment
from .figures import Figure, Trial, at_most, side_by_side, timed
from .running import Platform

ROUNDS = 1000
ADDED_LIMIT_MS = 2
# A toy model and one token, so that the work itself adds next to no noise.
MODEL = ROOT / "integration-tests/fixtures/tiny-llama"
COMPLETION = {"messages": [{"role": "user", "content": "Hi"}], "best_of": 1, "max_tokens": 1}


def caller(url: str, key: str, path: str, request: dict[str, object]) -> Trial:
    """On one connection that stays open, as an SDK keeps it."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    body, headers = json.dumps(request).encode(), {"Authorization": f"Bearer {key}"}

    def call() -> None:
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer

    return lambda: timed(call)


def run(environment: Environment) -> Iterator[Figure]:
    with environment.scratch() as data:
        platform = Platform(environment.programs, data)
        with platform.up(TILTYARD_RATE_LIMIT="1000000") as connection:
            key = platform.json("keys", "create", "bench")["key"]
            model = platform.json("submit", MODEL, "--developer", "bench", "--wait")[
                "submission_id"
            ]
            # Scoring would compete for the predictor.
            platform.until_at_rest(model)
            (instance,) = platform.predictors()
            own_url, own_key = ((instance / name).read_text().strip() for name in ("url", "key"))

            path, request = "/v1/chat/completions", COMPLETION | {"model": model}
            direct, through = side_by_side(
                ROUNDS,
                caller(own_url, own_key, path, request),
                caller(connection["http"], key, path, request),
            )
    both = f"{through * 1000:.2f} ms through the gateway, {direct * 1000:.2f} ms at the predictor"
    yield Figure("a completion of one token", both)
    yield at_most(
        "added by the gateway and the manager", (through - direct) * 1000, ADDED_LIMIT_MS, "ms"
    )
