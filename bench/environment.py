"""The programs and models that the benchmarks run on."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[1]
ENGLISH = ROOT / "integration-tests/fixtures/english.txt"
# Run in a new, small process, since a child starts with its parent's peak.
PEAK_KILOBYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def output_of(*command: object, folder: Path | None = None) -> str:
    """Standard output and standard error together, of a command that must succeed."""
    words = [str(word) for word in command]
    ended = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=folder)
    output = ended.stdout.decode(errors="replace")
    if ended.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{output[-2000:]}")
    return output


def post(url: str, request: dict[str, object]) -> dict[str, Any]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, json.dumps(request).encode()) as response:
        answer: dict[str, Any] = json.load(response)
    return answer


def pandalm_folder() -> Path:
    if "TILTYARD_PANDALM" not in os.environ:
        sys.exit("set TILTYARD_PANDALM; docs/testing.md says to what")
    return Path(os.environ["TILTYARD_PANDALM"])


def peak_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


@dataclass(frozen=True)
class Predictor:
    url: str
    pid: int

    def complete(self, **request: object) -> dict[str, Any]:
        return post(f"{self.url}/v1/completions", request)

    def peak_bytes(self) -> int:
        return peak_bytes(self.pid)

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().split(") ")[1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Environment:
    programs: Path
    # Downloads and llama.cpp's files are kept here. Our own artifacts are made anew each time.
    work: Path
    llama_cpp: Path
    ik_llama_cpp: Path
    threads: int = len(os.sched_getaffinity(0))

    def smollm2(self, size: str) -> Path:
        folder = self.work / "models" / f"SmolLM2-{size}-Instruct"
        files = ["*.json", "merges.txt", "model.safetensors"]
        snapshot_download(f"HuggingFaceTB/{folder.name}", local_dir=folder, allow_patterns=files)
        return folder

    def llama(self, program: str, *arguments: object) -> str:
        return output_of(self.llama_cpp / "build/bin" / f"llama-{program}", *arguments)

    def gguf(self, model: Path, kind: str) -> Path:
        path = self.work / f"{model.name}-{kind}.gguf"
        if not path.exists():
            unfinished = path.with_suffix(".part")
            if kind in ("bf16", "f32"):
                converter = self.llama_cpp / "convert_hf_to_gguf.py"
                options = ["--outtype", kind, "--outfile", unfinished]
                # Its converter expects Qwen3.5 to have the layers that predict several tokens.
                options += ["--no-mtp"] if "qwen3_5" in (model / "config.json").read_text() else []
                output_of(sys.executable, converter, model, *options)
            else:
                self.llama("quantize", self.gguf(model, "bf16"), unfinished, kind)
            unfinished.rename(path)
        return path

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        self.work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            yield Path(folder)

    def quantize_command(self, model: Path, out: Path, scheme: str = "int8") -> list[str]:
        options = ["--out", str(out), "--scheme", scheme, "--device", "cpu"]
        return [str(self.programs / "tiltyard"), "quantize", str(model), *options]

    @contextlib.contextmanager
    def artifact(self, model: Path, scheme: str = "int8") -> Iterator[Path]:
        with self.scratch() as out:
            output_of(*self.quantize_command(model, out, scheme))
            yield out

    @contextlib.contextmanager
    def predictor(self, model: Path, *options: object) -> Iterator[Predictor]:
        """With no prefix cache, so that every request pays for its whole prompt."""
        command = [self.programs / "tiltyard-predictor", "--model", model, "--port", 0, *options]
        command += ["--threads", self.threads, "--prefix-cache-mb", 0]
        words = [str(word) for word in command]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            try:
                yield Predictor(process.stdout.readline().split()[1], process.pid)
            finally:
                process.terminate()
