"""The platform with a long history, and under a burst of submissions."""

import asyncio
import contextlib
import hashlib
import itertools
import random
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import nats

from .environment import ROOT, Environment
from .figures import Figure, at_most, side_by_side, timed
from .running import Platform, messages

SIZES = (100, 10_000, 100_000)
BURST = 1_000
ROUNDS = 5
STATUS_ROUNDS = 101
FIRST_LINE = b"tiltyard backup 1\n"
PREVIOUS = "Nats-Expected-Last-Subject-Sequence"


def name(number: int) -> str:
    """All of one length, so that one can replace another inside a protobuf message."""
    return f"model{number:06}"


def one_life(environment: Environment) -> list[Any]:
    """The facts of a real submission, from its acceptance to its teardown."""
    with environment.scratch() as folder:
        platform, model = Platform(environment.programs, folder / "data"), folder / name(0)
        model.symlink_to(ROOT / "integration-tests/fixtures/tiny-llama")
        with platform.up():
            submission = platform.json("submit", model, "--wait")["submission_id"]
            platform.json("evaluate", submission, "--wait")
            platform.json("teardown", submission, "--wait")
            platform.json("backup", folder / "backup")
        rest, entries = (folder / "backup").read_bytes().removeprefix(FIRST_LINE), []
    while length := int.from_bytes(rest[:4]):
        entries.append(messages("internal.v1.internal").BackupEntry.FromString(rest[4:][:length]))
        rest = rest[4 + length :]
    return [entry for entry in entries if entry.subject.startswith("facts.")]


def lives(life: list[Any], count: int) -> Iterator[bytes]:
    """Under `count` names, with each one's request reserved as intake would have."""
    make = messages("internal.v1.internal").BackupEntry
    for number in range(count):
        for at, fact in enumerate(life):
            yield make(
                subject=f"facts.{name(number)}-v1",
                headers={PREVIOUS: str(at and number * len(life) + at)},
                payload=fact.payload.replace(name(0).encode(), name(number).encode()),
            ).SerializeToString()
    for number in range(count):
        yield make(subject=f"requests.{number:064x}", payload=life[0].payload).SerializeToString()


def write_backup(path: Path, entries: Iterable[bytes]) -> None:
    framed = (len(entry).to_bytes(4) + entry for entry in entries)
    with path.open("wb") as file:
        total = hashlib.sha256()
        for part in itertools.chain([FIRST_LINE], framed, [bytes(4)]):
            total.update(part)
            file.write(part)
        file.write(total.digest())


def start_manager(platform: Platform, *, has_checkpoint: bool) -> tuple[float, int]:
    if not has_checkpoint:
        (platform.data / "checkpoints/catalog").unlink(missing_ok=True)
    return platform.start_manager()


def starts(platforms: dict[int, Platform], *, has_checkpoint: bool) -> Iterator[Figure]:
    small, large = SIZES[1:]
    what = "a manager's start" if has_checkpoint else "the same with its checkpoint deleted"
    rounds = range(ROUNDS if has_checkpoint else 1)
    (fast, light), (slow, heavy) = (
        sorted(start_manager(platforms[size], has_checkpoint=has_checkpoint) for _ in rounds)[
            len(rounds) // 2
        ]
        for size in (small, large)
    )
    yield Figure(f"{what}, {small:,} submissions", f"{fast:.2f} s, {light / 1e6:.0f} MB")
    if has_checkpoint:
        yield at_most(f"{large:,} submissions", slow, 5, "s")
    else:
        yield Figure(f"{large:,} submissions", f"{slow:.2f} s")
    yield at_most("its memory", heavy / 1e6, 500, "MB")
    # Half as much again allows for noise, and is far from what a square law would give.
    yield at_most("growth of the time", slow / fast, 1.5 * large / small, "times")
    yield at_most("growth of the memory", heavy / light, large / small, "times")


def status_seconds(platform: Platform, size: int, chance: random.Random) -> float:
    return timed(lambda: platform.json("status", f"{name(chance.randrange(size))}_v1"))


async def burst(connection: dict[str, str]) -> set[str]:
    """The ids on the receipts. Nothing waits for anything until all are published."""
    spec, status = messages("events.v1.spec"), messages("status.v1.status")
    client = await nats.connect(
        connection["nats"], user=connection["nats_user"], password=connection["nats_password"]
    )
    receipts = await client.subscribe("tiltyard.receipt.burst")
    for number in range(BURST):
        request = spec.SubmissionRequest(request_id=str(number), spec={"model_repo": "/absent"})
        await client.publish("tiltyard.submit.burst", request.SerializeToString())
    ids: set[str] = set()
    with contextlib.suppress(TimeoutError):
        while len(ids) < BURST:
            ids.add(status.Receipt.FromString((await receipts.next_msg(60)).data).submission_id)
    await client.close()
    return ids


def run(environment: Environment) -> Iterator[Figure]:
    life, platforms = one_life(environment), {}
    with environment.scratch() as folder, contextlib.ExitStack() as stack:
        for size in SIZES:
            platform = platforms[size] = Platform(environment.programs, folder / str(size))
            write_backup(folder / "backup", lives(life, size))
            restore = timed(partial(platform.json, "restore", folder / "backup"))
            up = timed(partial(stack.enter_context, platform.up()))
            text = f"restored in {restore:.1f} s, all of `up` ready in {up:.1f} s"
            yield Figure(f"{size:,} submissions of {len(life)} facts", text)
        yield from starts(platforms, has_checkpoint=True)

        few, many, chance = SIZES[0], SIZES[-1], random.Random(1)
        trials = [partial(status_seconds, platforms[size], size, chance) for size in (few, many)]
        short, long = side_by_side(STATUS_ROUNDS, *trials)
        yield Figure("`status` of any one", f"{short * 1e3:.1f} ms, and {long * 1e3:.1f} ms")
        yield at_most(f"among {many:,} over among {few}", long / short, 2, "times")
        page = timed(partial(platforms[many].json, "list", "--limit", 100))
        yield Figure(f"a page of 100 among {many:,}", f"{page:.2f} s")
        yield from starts(platforms, has_checkpoint=False)

        started = time.perf_counter()
        ids = asyncio.run(burst(platforms[many].read("connection.json")))
        yield Figure(f"a burst of {BURST:,}", f"{time.perf_counter() - started:.1f} s")
        listed = {one["submission_id"] for one in platforms[many].json("list", "--limit", BURST)}
        yield at_most("of which are lost", BURST - len(ids & listed), 0, "submissions")
