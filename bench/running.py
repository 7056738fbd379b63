"""A platform that is up, and the messages that it speaks."""

import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from .environment import ROOT, output_of, peak_bytes

START_SECONDS = 600
# No benchmark measures scoring, so it is brief and downloads nothing.
SCORING = {
    "TILTYARD_CHARACTER_JUDGE": str(ROOT / "integration-tests/fixtures/tiny-roberta"),
    "TILTYARD_SAFETY_JUDGE": "zero-shot",
    "TILTYARD_CONVERSATION_LIMIT": "2",
}


@dataclass(frozen=True)
class Platform:
    programs: Path
    data: Path

    def command(self, *arguments: object) -> list[str]:
        words = [self.programs / "tiltyard", "--data-dir", self.data, *arguments]
        return [str(word) for word in words]

    def text(self, *arguments: object) -> str:
        return output_of(*self.command(*arguments))

    def json(self, *arguments: object) -> Any:
        command = self.command(*arguments, "--json")
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def read(self, file: str) -> dict[str, str]:
        content: dict[str, str] = json.loads((self.data / file).read_text())
        return content

    def until_at_rest(self, submission: str) -> None:
        while self.json("status", submission)["stage"]:
            time.sleep(0.1)

    def predictors(self) -> list[Path]:
        """The folder of each one that is loaded."""
        return [file.parent for file in (self.data / "services").rglob("url")]

    def start_manager(self) -> tuple[float, int]:
        """Seconds until one more manager is ready, and its peak memory in bytes."""
        settings = {
            "TILTYARD_DATA_DIR": str(self.data),
            "TILTYARD_NATS_URL": self.read("connection.json")["nats"],
            "TILTYARD_NATS_USER": "services",
            "TILTYARD_NATS_PASSWORD": self.read("secrets.json")["services_password"],
            "TILTYARD_ADMIN_TOKEN": self.read("secrets.json")["admin_token"],
        }
        program, started = self.programs / "tiltyard-deployment-manager", time.perf_counter()
        with subprocess.Popen(
            [program], stdout=subprocess.PIPE, env=os.environ | settings
        ) as manager:
            assert manager.stdout is not None and manager.stdout.readline().startswith(b"ready")
            measured = time.perf_counter() - started, peak_bytes(manager.pid)
            manager.terminate()
        return measured

    @contextlib.contextmanager
    def up(self, **settings: str) -> Iterator[dict[str, str]]:
        """Gives what is in connection.json."""
        command, variables = self.command("up", "--port", 0), os.environ | SCORING | settings
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=variables) as up:
            try:
                deadline = time.monotonic() + START_SECONDS
                while not (self.data / "connection.json").exists():
                    assert up.poll() is None and time.monotonic() < deadline, "up did not start"
                    time.sleep(0.02)
                yield self.read("connection.json")
            finally:
                up.terminate()


@functools.cache
def _compiled_protos() -> tempfile.TemporaryDirectory[str]:
    folder, protos = tempfile.TemporaryDirectory(), ROOT / "proto"
    options = [f"-I{protos}", f"--python_out={folder.name}"]
    output_of(sys.executable, "-m", "grpc_tools.protoc", *options, *protos.rglob("*.proto"))
    sys.path.insert(0, folder.name)
    return folder


def messages(file: str) -> ModuleType:
    """Of a file such as `events.v1.spec`."""
    _compiled_protos()
    return importlib.import_module(f"tiltyard.{file}_pb2")
