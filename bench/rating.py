"""Two million votes on 200 models, from a CSV file to ratings with intervals, against arena-rank.

Our time is that of the whole command. The peer's leaves out starting Python and its imports.
"""

import json
import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .environment import Environment, output_of
from .figures import Figure, at_most, side_by_side, speedup, timed

VOTES, MODELS, TIES = 2_000_000, 200, 0.2
PEER = "arena-rank==0.1.1"
# As its README has it.
PEER_SCRIPT = """
import json, sys, time
import pandas
from arena_rank.models.bradley_terry import BradleyTerry
from arena_rank.utils.data_utils import PairDataset
started = time.perf_counter()
votes = PairDataset.from_pandas(pandas.read_csv(sys.argv[1]))
result = BradleyTerry(n_competitors=len(votes.competitors)).compute_ratings_and_cis(votes)
rows = zip(result["ratings"].tolist(), result["rating_upper"].tolist())
models = dict(zip(result["competitors"], rows))
print(json.dumps({"seconds": time.perf_counter() - started, "models": models}))
"""


def peer_python(environment: Environment) -> Path:
    """It pins its own numpy, so it gets an environment of its own."""
    folder = environment.work / "arena-rank"
    output_of(sys.executable, "-m", "venv", folder)
    output_of(folder / "bin/pip", "install", "--quiet", PEER)
    return folder / "bin/python"


def write_votes(path: Path, count: int) -> None:
    draw = random.Random(0)
    truth = [draw.gauss(0, 100) for _ in range(MODELS)]
    with path.open("w") as file:
        file.write("model_a,model_b,winner\n")
        for _ in range(count):
            a, b = draw.sample(range(MODELS), 2)
            mean = 1 / (1 + 10 ** ((truth[b] - truth[a]) / 400))
            tie, luck = TIES * 4 * mean * (1 - mean), draw.random()
            winner = "tie" if luck < tie else "model_a" if luck < mean + tie / 2 else "model_b"
            file.write(f"acme-chat-7b_v{a},acme-chat-7b_v{b},{winner}\n")


def run(environment: Environment, count: int = VOTES) -> Iterator[Figure]:
    python, answers = peer_python(environment), []
    with environment.scratch() as scratch:
        write_votes(votes := scratch / "votes.csv", count)
        rate = partial(output_of, environment.programs / "tiltyard", "rate", votes, "--json")

        def peer() -> float:
            answers.append(json.loads(output_of(python, "-c", PEER_SCRIPT, votes).splitlines()[-1]))
            return float(answers[-1]["seconds"])

        ours, theirs = side_by_side(5, partial(timed, rate), peer)
        rows, expected = json.loads(rate()), answers[-1]["models"]
    yield speedup(f"{count:,} votes on {MODELS} models", ours, "arena-rank", theirs, 10)

    assert len(rows) == len(expected) == MODELS
    offsets = [row["rating"] - expected[row["model"]][0] for row in rows]
    yield at_most("largest disagreement on a difference", max(offsets) - min(offsets), 1, "points")
    width = sum(row["high"] - row["rating"] for row in rows)
    peer_width = sum(high - rating for rating, high in expected.values())
    yield Figure("width of our intervals", f"{width / peer_width:.3f} of the peer's")
