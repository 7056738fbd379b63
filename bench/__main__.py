"""Runs the benchmarks and prints each figure beside its target. Exits 1 if one is missed."""

import argparse
import sys
from pathlib import Path

from . import (
    accuracy,
    experiment,
    families,
    gateway,
    generation,
    memory,
    pipeline,
    quantizing,
    ranking,
    rating,
    scale,
    sharing,
    sizing,
    training,
    voting,
)
from .environment import Environment

SUITES = {
    "generation": generation.run,
    "experiment": experiment.run,
    "families": families.run,
    "ranking": ranking.run,
    "quantizing": quantizing.run,
    "pipeline": pipeline.run,
    "sharing": sharing.run,
    "memory": memory.run,
    "scale": scale.run,
    "gateway": gateway.run,
    "accuracy": accuracy.run,
    "rating": rating.run,
    "voting": voting.run,
    "sizing": sizing.run,
    "training": training.run,
    "training-scale": training.run_scaling,
    "training-large": training.run_large,
}
NEED_PEERS = {
    "LLAMA_CPP": {"generation", "experiment", "families", "quantizing", "accuracy"},
    "IK_LLAMA_CPP": {"generation"},
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path, required=True)
    parser.add_argument("--ik-llama-cpp", type=Path, required=True)
    parser.add_argument("suites", nargs="*", choices=list(SUITES))
    arguments = parser.parse_args()
    peers = arguments.llama_cpp.resolve(), arguments.ik_llama_cpp.resolve()
    for tree, (variable, suites) in zip(peers, NEED_PEERS.items(), strict=True):
        is_built = (tree / "build/bin/llama-batched-bench").is_file()
        if not is_built and suites.intersection(arguments.suites or SUITES):
            parser.error(f"set {variable} to that peer's built tree; see docs/performance.md")

    environment = Environment(arguments.programs.resolve(), arguments.work.resolve(), *peers)
    missed = 0
    for name in arguments.suites or SUITES:
        print(f"\n== {name}, on {environment.threads} threads", flush=True)
        for figure in SUITES[name](environment):
            print(figure, flush=True)
            missed += figure.met is False
    return int(missed > 0)


sys.exit(main())
