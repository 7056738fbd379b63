"""Votes taken in over NATS and counted once, and a manager's start as the vote log grows."""

import asyncio
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import nats

from .environment import Environment, peak_bytes
from .figures import Figure, at_most
from .running import Platform, messages

# The first is enough to fill the memory of recent battles, which has a fixed size.
SIZES = (500_000, 2_000_000)
MODELS, BATCH, VOTERS, ROUNDS = 200, 1_000, 100_000, 5
RESENT_ONE_IN = 10
UNANSWERED_MAX = 32


def batch(number: int, ids: list[str]) -> bytes:
    """Of battles that were played a millisecond apart."""
    draw, votes = random.Random(number), []
    for battle in range(number * BATCH, (number + 1) * BATCH):
        a, b = draw.sample(ids, 2)
        played_at = {"seconds": 1_700_000_000 + battle // 1000, "nanos": battle % 1000 * 10**6}
        vote = {"battle_id": f"battle-{battle}", "voter": f"user-{battle % VOTERS}"}
        result = {"model_a": a, "model_b": b, "winner": draw.randint(1, 3)}
        votes.append(vote | result | {"played_at": played_at})
    payload: bytes = messages("arena.v1.votes").VoteBatch(votes=votes).SerializeToString()
    return payload


async def feed(connection: dict[str, str], batches: list[bytes]) -> float:
    """Seconds from the first batch to the last receipt. Some batches are sent twice."""
    client = await nats.connect(
        connection["nats"], user=connection["nats_user"], password=connection["nats_password"]
    )
    receipts = await client.subscribe("tiltyard.vote-receipt.bench")
    copies = [[one] * (1 if at % RESENT_ONE_IN else 2) for at, one in enumerate(batches)]
    sent, started = [copy for both in copies for copy in both], time.perf_counter()
    for at in range(len(sent) + UNANSWERED_MAX):
        if at < len(sent):
            await client.request("tiltyard.vote.bench", sent[at], timeout=60)
        if at >= UNANSWERED_MAX:
            answer = await receipts.next_msg(60)
            refused = messages("arena.v1.votes").VoteReceipt.FromString(answer.data).refused
            assert not refused, refused[0]
    seconds = time.perf_counter() - started
    await client.close()
    return seconds


def descendants(process: Path) -> Iterator[Path]:
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield Path("/proc", child)
            yield from descendants(Path("/proc", child))


def working_peak() -> int:
    """Of the manager that has taken in the votes."""
    family = descendants(Path("/proc/self"))
    [manager] = (one for one in family if (one / "exe").resolve().name.endswith("-manager"))
    return peak_bytes(int(manager.name))


def run(environment: Environment, sizes: tuple[int, int] = SIZES) -> Iterator[Figure]:
    with environment.scratch() as folder:
        platform, done, seconds, starts = Platform(environment.programs, folder), 0, 0.0, []
        with platform.up() as connection:
            # A vote needs only that its models were submitted.
            ids = [platform.json("submit", "/absent")["submission_id"] for _ in range(MODELS)]
            for size in sizes:
                batches = [batch(number, ids) for number in range(done // BATCH, size // BATCH)]
                seconds, done = seconds + asyncio.run(feed(connection, batches)), size
                rounds = [platform.start_manager() for _ in range(ROUNDS)]
                start, peak = (statistics.median(column) for column in zip(*rounds, strict=True))
                starts.append((start, peak, working_peak()))
                text = f"{start:.2f} s, {peak / 1e6:.0f} MB; at work, {starts[-1][2] / 1e6:.0f} MB"
                yield Figure(f"a manager's start after {size:,} votes", text)
            counted = platform.json("leaderboard", "--limit", 1)["votes"]

    rate = done / seconds
    yield Figure("votes taken in", f"{rate:,.0f} a second (target 10,000)", rate >= 10_000)
    yield at_most("lost or counted twice", abs(counted - done), 0, "votes")
    # Half as much again allows for noise, and is far from the growth of the log.
    yield at_most("growth of the start's time", starts[1][0] / starts[0][0], 1.5, "times")
    yield at_most("growth of its memory", starts[1][1] / starts[0][1], 1.5, "times")
    yield at_most("growth of the memory at work", starts[1][2] / starts[0][2], 1.5, "times")
