"""One request of best-of-N, as we and the peers are timed on it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from . import texts
from .environment import Environment, Predictor, output_of
from .figures import timed


@dataclass(frozen=True)
class Workload:
    prompt: int
    candidates: int
    reply: int

    def __str__(self) -> str:
        return f"{self.prompt} in, {self.candidates} x {self.reply} out"

    @property
    def tokens(self) -> int:
        return self.prompt + self.candidates * self.reply

    def prompt_for(self, model: Path) -> list[int]:
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        tokens: list[int] = tokenizer.encode(texts.manual()).ids
        return tokens[: self.prompt]

    def ours(self, predictor: Predictor, prompt: list[int]) -> float:
        def request() -> None:
            settings = {"max_tokens": self.reply, "ignore_eos": True, "temperature": 1, "top_k": 40}
            answer = predictor.complete(prompt=prompt, best_of=self.candidates, **settings)
            assert answer["usage"]["total_tokens"] == self.tokens

        return timed(request)

    def llama_cpp(self, environment: Environment, gguf: Path, flags: str) -> float:
        options = [*self._options(environment, gguf, flags), "--output-format", "jsonl"]
        report = environment.llama("batched-bench", *options)
        return float(json.loads(report[report.index('{"n_kv_max"') :].splitlines()[0])["t"])

    def ik_llama_cpp(self, environment: Environment, gguf: Path, flags: str) -> float:
        program = environment.ik_llama_cpp / "build/bin/llama-batched-bench"
        # It leaves a log wherever it is run.
        report = output_of(
            program, *self._options(environment, gguf, flags), folder=environment.work
        )
        *_, seconds, _ = re.findall(rf"^\| *{self.prompt} \|(.*)\|$", report, re.M)[0].split("|")
        return float(seconds)

    def _options(self, environment: Environment, gguf: Path, flags: str) -> list[object]:
        """For `llama-batched-bench`, whose clock leaves out loading, sampling and HTTP."""
        # The first token of a reply comes from the prompt's pass.
        sizes = ["-npp", self.prompt, "-ntg", self.reply - 1, "-npl", self.candidates, "-pps"]
        return ["-m", gguf, "-t", environment.threads, "-c", self.tokens, *sizes, *flags.split()]
