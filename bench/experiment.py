"""A whole experiment on settings of one model, against asking llama-server for its replies."""

import contextlib
import json
import socket
import statistics
import subprocess
import time
import urllib.error
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from . import texts
from .environment import ROOT, Environment, post
from .figures import Figure, speedup, timed
from .running import START_SECONDS, Platform

CHATS, TURNS, TURN_TOKENS, REPLY_TOKENS, TARGET = 64, 5, 190, 64, 3.0
TEMPERATURES = [0.7, 0.72, 0.74, 0.76, 0.78, 0.8, 0.82, 0.84]
SAMPLING = {"top_k": 40, "top_p": 1.0, "min_p": 0.0}
# It costs next to nothing, as the peer judges nothing.
JUDGE = ROOT / "integration-tests/fixtures/tiny-reward"
SLOTS, SLOT_TOKENS = 16, 1280
# The peer runs with whichever of these is fastest on two settings of one chat for each slot.
PEER_FLAGS = ["-fa on", "-fa off"]

type Chat = list[dict[str, str]]


def chats(model: Path) -> list[Chat]:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokens = tokenizer.encode(texts.manual()).ids
    starts = range(0, CHATS * TURNS * TURN_TOKENS, TURN_TOKENS)
    assert starts.stop <= len(tokens)
    turns = (tokenizer.decode(tokens[start : start + TURN_TOKENS]) for start in starts)
    roles = [("user", "assistant")[turn % 2] for turn in range(TURNS)]
    return [[{"role": role, "content": next(turns)} for role in roles] for _ in range(CHATS)]


def ours(environment: Environment, model: Path, all_chats: list[Chat]) -> tuple[float, list[Any]]:
    """The seconds of `compare`, which also quantizes and stress-checks, and its contenders."""
    with environment.scratch() as data, environment.scratch() as files:
        (files / "chats.json").write_text(json.dumps([{"messages": chat} for chat in all_chats]))
        options = ["--chats", files / "chats.json", "--judge", JUDGE]
        options += ["--vary", f"temperature={','.join(map(str, TEMPERATURES))}"]
        for key, value in (SAMPLING | {"max_output_tokens": REPLY_TOKENS}).items():
            options += ["--set", f"{key}={value}"]
        platform = Platform(environment.programs, data)
        with platform.up():
            started = time.perf_counter()
            found = platform.json("compare", model, *options)
            seconds = time.perf_counter() - started
    assert found["chats_played"] == CHATS, found
    return seconds, found["contenders"]


@contextlib.contextmanager
def llama_server(environment: Environment, gguf: Path, flags: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [environment.llama_cpp / "build/bin/llama-server", "-m", gguf, "--port", port]
    command += ["-t", environment.threads, "-np", SLOTS, "-c", SLOTS * SLOT_TOKENS]
    # Each slot keeps its own chat, so nothing is gained by saving prompts elsewhere.
    command += ["-no-kvu", "--cache-ram", 0, *flags.split()]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_SECONDS
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as server:
        try:
            while not is_ready(url):
                assert server.poll() is None and time.monotonic() < deadline, "it did not start"
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def is_ready(url: str) -> bool:
    with contextlib.suppress(urllib.error.URLError):
        return bool(post(f"{url}/tokenize", {"content": "Hi"}))
    return False


def theirs(
    environment: Environment, gguf: Path, work: list[tuple[Chat, list[float]]], flags: str
) -> tuple[float, float]:
    """Each slot takes a chat through all its temperatures, so it too reads each prompt once."""
    lengths, limit = [], {"max_tokens": REPLY_TOKENS}

    def fill(url: str, slot: int) -> None:
        for chat, temperatures in work[slot::SLOTS]:
            for number, temperature in enumerate(temperatures):
                request = {"messages": chat, "temperature": temperature, "id_slot": slot}
                answer = post(f"{url}/v1/chat/completions", request | SAMPLING | limit)
                assert number == 0 or answer["timings"]["prompt_n"] == 1, answer
                lengths.append(len(answer["choices"][0]["message"]["content"]))

    with llama_server(environment, gguf, flags) as url, ThreadPoolExecutor(SLOTS) as callers:
        seconds = timed(lambda: list(callers.map(partial(fill, url), range(SLOTS))))
    return seconds, statistics.mean(lengths)


def run(environment: Environment) -> Iterator[Figure]:
    model = environment.smollm2("135M")
    all_chats, peer = chats(model), partial(theirs, environment, environment.gguf(model, "Q8_0"))
    sample = [(chat, TEMPERATURES[:2]) for chat in all_chats[:SLOTS]]
    flags = min(PEER_FLAGS, key=partial(peer, sample))
    our_time, contenders = ours(environment, model, all_chats)

    # A setting that was beaten has answered fewer chats, and so it does for the peer.
    replies = {float(one["label"].split("=")[-1]): one["replies"] for one in contenders}
    work = [(chat, [it for it in replies if at < replies[it]]) for at, chat in enumerate(all_chats)]
    their_time, their_length = peer(work, flags)
    name = f"{sum(replies.values())} replies of {len(replies)} settings to {CHATS} chats"
    yield speedup(name, our_time, f"llama-server {flags}", their_time, TARGET)
    our_length = statistics.mean(one["mean_characters"] for one in contenders)
    yield Figure("characters of a reply", f"{our_length:.0f}, llama-server {their_length:.0f}")
    latencies = sorted(one["median_seconds"] for one in contenders)
    yield Figure("latency of a setting", f"{latencies[0]:.2f} to {latencies[-1]:.2f} s")
