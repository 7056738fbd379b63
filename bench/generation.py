"""512 tokens in, and 16 candidates or one of 64 tokens out, against llama.cpp."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from .environment import ENGLISH, ROOT, Environment, Predictor, output_of
from .figures import Figure, at_most, side_by_side, speedup, timed

PROMPT, REPLY = 512, 64
# llama.cpp runs with whichever of these is fastest for the case.
PEER_FLAGS = [("-fa", "on", "-kvu"), ("-fa", "off", "-kvu")]
# Size, our scheme, theirs, rounds, and the target for each number of candidates.
CASES: list[tuple[str, str, str, int, dict[int, float | None]]] = [
    ("135M", "int8", "Q8_0", 5, {16: 2.0, 1: 1.2}),
    ("135M", "int4", "Q4_0", 5, {16: None, 1: None}),
    ("1.7B", "int8", "Q8_0", 3, {16: 2.0, 1: 1.2}),
]


@dataclass(frozen=True)
class Shape:
    """Of a Llama model."""

    layer_weights: int
    head_weights: int
    cache_bytes_per_token: int

    @staticmethod
    def of(model: Path) -> "Shape":
        config = json.loads((model / "config.json").read_text())
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
        per_layer = hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
        return Shape(layers * per_layer, config["vocab_size"] * hidden, layers * 2 * keys * 4)

    def floor(self, candidates: int, multiply_adds: float, bytes_read: float) -> float:
        """Seconds for the linear layers alone at eight bits, each step at its tighter ceiling."""
        weights = self.layer_weights + self.head_weights
        step = max(candidates * weights / multiply_adds, weights / bytes_read)
        return PROMPT * self.layer_weights / multiply_adds + (REPLY - 1) * step


def ceilings(environment: Environment) -> tuple[float, float]:
    with environment.scratch() as scratch:
        source, program = ROOT / "bench/ceilings.c", scratch / "ceilings"
        output_of("cc", "-O3", "-mavx2", "-fopenmp", source, "-o", program)
        multiply_adds, bytes_read = output_of(program).split()
    return float(multiply_adds), float(bytes_read)


def ours(predictor: Predictor, prompt: list[int], candidates: int) -> float:
    def request() -> None:
        settings = {"max_tokens": REPLY, "ignore_eos": True, "temperature": 1.0, "top_k": 40}
        answer = predictor.complete(prompt=prompt, best_of=candidates, **settings)
        assert answer["usage"]["total_tokens"] == PROMPT + candidates * REPLY

    return timed(request)


def theirs(environment: Environment, gguf: Path, candidates: int, flags: tuple[str, ...]) -> float:
    """Its own clock, which leaves out loading, sampling and HTTP."""
    # The first token of a reply comes from the prompt's pass.
    sizes = ["-npp", PROMPT, "-ntg", REPLY - 1, "-npl", candidates, "-c", 2048, "-pps"]
    options = ["-m", gguf, "-t", environment.threads, "--output-format", "jsonl", *sizes, *flags]
    report = environment.llama("batched-bench", *options)
    return float(json.loads(report[report.index('{"n_kv_max"') :].splitlines()[0])["t"])


def footprint(name: str, predictor: Predictor, artifact: Path, shape: Shape) -> Iterator[Figure]:
    stored = sum(file.stat().st_size for file in artifact.iterdir())
    limit = 1.25 * stored + 150e6 + (PROMPT + 16 * REPLY) * shape.cache_bytes_per_token
    yield at_most(f"{name}, peak memory", predictor.peak_bytes() / 1e6, limit / 1e6, "MB")
    time.sleep(1)
    before = predictor.cpu_seconds()
    time.sleep(3)
    yield at_most(f"{name}, CPU in 3 idle seconds", predictor.cpu_seconds() - before, 0, "s")


def run(environment: Environment) -> Iterator[Figure]:
    multiply_adds, bytes_read = ceilings(environment)
    rates = f"{multiply_adds / 1e9:.0f} G multiply-adds and {bytes_read / 1e9:.0f} GB a second"
    yield Figure("ceilings with AVX2", rates)
    for size, scheme, kind, rounds, targets in CASES:
        model = environment.smollm2(size)
        gguf = environment.gguf(model, kind)
        tokenizer, shape = Tokenizer.from_file(str(model / "tokenizer.json")), Shape.of(model)
        prompt = tokenizer.encode(ENGLISH.read_text()).ids[:PROMPT]
        with (
            environment.artifact(model, scheme) as artifact,
            environment.predictor(artifact) as server,
        ):
            for candidates, target in targets.items():
                name = f"{size} {scheme}, best of {candidates}"
                peer = partial(theirs, environment, gguf, candidates)
                flags = min(PEER_FLAGS, key=peer)
                trials = partial(ours, server, prompt, candidates), partial(peer, flags)
                our_time, their_time = side_by_side(rounds, *trials)
                yield speedup(name, our_time, f"{kind} {' '.join(flags)}", their_time, target)
                if scheme == "int8" and "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
                    floor = shape.floor(candidates, multiply_adds, bytes_read)
                    yield Figure(name, f"{our_time / floor:.2f}x its floor of {floor:.2f} s")
            yield from footprint(f"{size} {scheme}", server, artifact, shape)
