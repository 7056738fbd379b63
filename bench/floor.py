"""The least time that a workload could take on this machine."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

from .environment import ROOT, Environment, output_of
from .workload import Workload


@dataclass(frozen=True)
class Ceilings:
    """Each in a second, with AVX2."""

    words: float
    bytes: float
    reads: float

    @staticmethod
    def measure(environment: Environment) -> "Ceilings":
        with environment.scratch() as scratch:
            source, program = ROOT / "bench/ceilings.c", scratch / "ceilings"
            output_of("cc", "-O3", "-mavx2", "-fopenmp", source, "-o", program)
            return Ceilings(*map(float, output_of(program).split()))

    def __str__(self) -> str:
        words, small, reads = (f"{rate / 1e9:.0f}" for rate in astuple(self))
        return f"{words} G multiply-adds of 16 bits, {small} G of 8, and {reads} GB read a second"


@dataclass(frozen=True)
class Shape:
    """Of a Llama model."""

    layer_weights: int
    head_weights: int
    # Of all layers, for each position that a token sees.
    attention_products: int
    cache_bytes_per_token: int

    @staticmethod
    def of(model: Path) -> "Shape":
        config = json.loads((model / "config.json").read_text())
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
        weights = layers * hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
        return Shape(weights, config["vocab_size"] * hidden, layers * 2 * hidden, layers * 4 * keys)

    def floor(self, workload: Workload, scheme: str, ceilings: Ceilings) -> float:
        """The linear layers and attention's two products, each step at its tighter ceiling."""
        rate, size = (ceilings.words, 1.0) if scheme == "int8" else (ceilings.bytes, 0.5)
        layers, head = self.layer_weights / rate, self.head_weights / ceilings.words
        position = self.attention_products / ceilings.words
        seconds = workload.prompt * (layers + position * workload.prompt / 2)
        for written in range(1, workload.reply):
            token = layers + head + position * (workload.prompt + written)
            cache = (workload.prompt + workload.candidates * written) * self.cache_bytes_per_token
            read = self.layer_weights * size + self.head_weights + cache
            seconds += max(workload.candidates * token, read / ceilings.reads)
        return seconds
