"""What one submission and one vote cost, which docs/kubernetes.md multiplies."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import nats

from .environment import ROOT, Environment
from .figures import Figure
from .running import Platform, messages
from .voting import feed

BATTLES, VOTES = 30, 5_000
NATS = Path(os.environ["TILTYARD_TOOLS"], "bin/nats-server-newest")
SECRET = "only-for-this-benchmark"
DEFAULT_SCORING = {
    "TILTYARD_CHARACTER_JUDGE": "cross-encoder/nli-MiniLM2-L6-H768",
    "TILTYARD_CONVERSATION_LIMIT": "1000",
}


async def stream_bytes(url: str, password: str) -> dict[str, int]:
    client = await nats.connect(url, user="services", password=password)
    streams = await client.jsm().streams_info()
    await client.close()
    return {str(stream.config.name): stream.state.bytes for stream in streams}


def one_life(environment: Environment) -> Iterator[Figure]:
    """SmolLM2-135M at best of 4 and 64 tokens, with the default conversations and judges."""
    spec = [ROOT / "examples/smollm2.yaml", "--set", f"model_repo={environment.smollm2('135M')}"]
    for size in ("best_of=4", "max_input_tokens=512", "max_output_tokens=64", 'stop=["\\n"]'):
        spec += ["--set", size]
    with environment.scratch() as data:
        platform = Platform(environment.programs, data)
        with platform.up(TILTYARD_NATS_SERVER=str(NATS), **DEFAULT_SCORING) as connection:
            password = platform.read("secrets.json")["services_password"]

            def kept() -> dict[str, int]:
                return asyncio.run(stream_bytes(connection["nats"], password))

            first = platform.json("submit", *spec, "--wait")["submission_id"]
            platform.json("evaluate", first, "--wait")
            claimed = datetime.min
            for fact in platform.json("history", first):
                at = datetime.fromisoformat(fact["time"])
                if fact["type"] == "claimed":
                    claimed = at
                elif fact["type"] in ("quantized", "service_ready", "stress_passed", "scored"):
                    yield Figure(fact["type"], f"{(at - claimed).total_seconds():.1f} s")
            yield Figure("bytes of a submission", json.dumps(kept()))

            platform.json("resubmit", first, "--wait")
            before = kept()
            platform.json("arena", "run", "--judge", "persona", "--battles", BATTLES)
            each = {name: (size - before[name]) // BATTLES for name, size in kept().items()}
            wanted = {name: each[name] for name in ("BATTLES", "VOTES", "PROPRIETY")}
            yield Figure("bytes of a battle with its vote", json.dumps(wanted))


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def running(*command: object, **settings: str) -> Iterator[subprocess.Popen[bytes]]:
    words, environment = [str(word) for word in command], os.environ | settings
    quiet = subprocess.DEVNULL
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=quiet) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def cluster(folder: Path) -> Iterator[list[str]]:
    """Three servers on the settings that Kubernetes gives them. Gives their addresses."""
    ports = [{port: free_address() for port in (4222, 6222, 8222)} for _ in range(3)]
    routes = json.dumps([f"nats://route:{SECRET}@{own[6222]}" for own in ports])
    passwords = {f"{who}_PASSWORD": f'"{SECRET}"' for who in ("SERVICES", "OPERATOR", "ROUTE")}
    with contextlib.ExitStack() as servers:
        for number, own in enumerate(ports):
            home = folder / f"nats-{number}"
            for name in ("config", "run"):
                (home / name).mkdir(parents=True)
            (home / "run/keys.conf").touch()
            for file in (ROOT / "deploy/nats").iterdir():
                text = file.read_text().replace('"/nats/', f'"{home}/')
                for port, address in own.items():
                    text = text.replace(f"0.0.0.0:{port}", address)
                (home / "config" / file.name).write_text(text)
            command = (NATS, "--config", home / "config/cluster.conf")
            servers.enter_context(running(*command, POD_NAME=home.name, ROUTES=routes, **passwords))
        for own in ports:
            health = f"http://{own[8222]}/healthz"
            patiently = ["--retry", "60", "--retry-all-errors", "--retry-delay", "1"]
            subprocess.run(["curl", "-fs", *patiently, health], capture_output=True, check=True)
        yield [own[4222] for own in ports]


def single_vote(number: int, ids: list[str]) -> bytes:
    vote = {"battle_id": f"battle-{number}", "voter": f"user-{number}", "winner": 1 + number % 3}
    played = {"model_a": ids[0], "model_b": ids[1], "played_at": {"seconds": int(time.time())}}
    payload: bytes = messages("arena.v1.votes").VoteBatch(votes=[vote | played]).SerializeToString()
    return payload


def votes_on_a_cluster(environment: Environment) -> Iterator[Figure]:
    """Each in a message of its own, which is the dearest way."""
    with environment.scratch() as folder, cluster(folder) as servers:
        settings = {"NATS_URL": ",".join(servers), "NATS_USER": "services", "NATS_REPLICAS": "3"}
        settings |= {"NATS_PASSWORD": SECRET, "ADMIN_TOKEN": SECRET, "DATA_DIR": str(folder)}
        variables = {f"TILTYARD_{name}": value for name, value in settings.items()}
        with running(environment.programs / "tiltyard-deployment-manager", **variables) as manager:
            assert manager.stdout is not None
            remote = ("--server", manager.stdout.readline().split()[1].decode(), "--token", SECRET)
            platform = Platform(environment.programs, folder)
            ids = [platform.json("submit", "/absent", *remote)["submission_id"] for _ in range(2)]
            connection = {"nats": servers[0], "nats_user": "operator", "nats_password": SECRET}
            seconds = asyncio.run(feed(connection, [single_vote(at, ids) for at in range(VOTES)]))
            assert platform.json("leaderboard", *remote)["votes"] == VOTES
            each = asyncio.run(stream_bytes(servers[0], SECRET))["VOTES"] / VOTES
    yield Figure("single votes on three servers", f"{VOTES / seconds:.0f} a second, {each:.0f} B")


def run(environment: Environment) -> Iterator[Figure]:
    yield from one_life(environment)
    yield from votes_on_a_cluster(environment)
