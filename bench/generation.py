"""One request of best-of-N, against ik_llama.cpp, which is the fastest peer on a CPU."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .environment import Environment, Predictor
from .figures import Figure, at_most, side_by_side, speedup
from .floor import Ceilings, Shape
from .workload import Workload

MANY, ONE = Workload(512, 16, 64), Workload(512, 1, 64)
# The peer runs with whichever of these is fastest for the workload.
PEER_FLAGS = [
    "-rtr -mqkv -ub 64 -ctk q8_0 -ctv q8_0",
    "-rtr -mqkv -ub 128 -ctk q8_0 -ctv q8_0",
    "-rtr -mqkv -ub 256 -ctk q8_0 -ctv q8_0",
    "-rtr -mqkv -ub 128",
]
GGUF_KINDS = {"int8": "Q8_0", "int4": "Q4_0"}
# Size, scheme, rounds, and the target for each workload.
CASES: list[tuple[str, str, int, dict[Workload, float | None]]] = [
    ("135M", "int8", 3, {MANY: 1.8, Workload(4096, 4, 256): 2.0, Workload(4096, 1, 256): 1.55}),
    ("1.7B", "int8", 3, {MANY: 1.45}),
    ("1.7B", "int4", 3, {MANY: 1.5, ONE: 1.4}),
]


def footprint(
    name: str, predictor: Predictor, artifact: Path, cache_bytes: int
) -> Iterator[Figure]:
    limit = 1.25 * sum(file.stat().st_size for file in artifact.iterdir()) + 150e6 + cache_bytes
    yield at_most(f"{name}, peak memory", predictor.peak_bytes() / 1e6, limit / 1e6, "MB")
    time.sleep(1)
    before = predictor.cpu_seconds()
    time.sleep(3)
    yield at_most(f"{name}, CPU in 3 idle seconds", predictor.cpu_seconds() - before, 0, "s")


def run(environment: Environment) -> Iterator[Figure]:
    ceilings = Ceilings.measure(environment)
    yield Figure("ceilings with AVX2", str(ceilings))
    for size, scheme, rounds, targets in CASES:
        model = environment.smollm2(size)
        gguf, shape = environment.gguf(model, GGUF_KINDS[scheme]), Shape.of(model)
        with (
            environment.artifact(model, scheme) as artifact,
            environment.predictor(artifact) as server,
        ):
            for workload, target in targets.items():
                name, peer = (
                    f"{size} {scheme}, {workload}",
                    partial(workload.ik_llama_cpp, environment, gguf),
                )
                flags = min(PEER_FLAGS, key=peer)
                ours = partial(workload.ours, server, workload.prompt_for(model))
                our_time, their_time = side_by_side(rounds, ours, partial(peer, flags))
                yield speedup(name, our_time, f"ik_llama.cpp {flags}", their_time, target)
                if "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
                    floor = shape.floor(workload, scheme, ceilings)
                    yield Figure(name, f"{our_time / floor:.2f}x its floor of {floor:.2f} s")
            cache_bytes = max(it.tokens for it in targets) * shape.cache_bytes_per_token
            yield from footprint(f"{size} {scheme}", server, artifact, cache_bytes)
