"""Drives the gateway with chai-guanaco 1.4.1, changed only in its base URL.

Arguments: the gateway's URL, a developer's key, and a model's folder.
"""

import contextlib
import io
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

URL, KEY, MODEL = sys.argv[1:]


def refuse_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    """The client's own default is Chai's servers. This stops it before it even looks one up."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host != "127.0.0.1":
        raise PermissionError(f"{host} is not loopback")


sys.addaudithook(refuse_other_hosts)

import chai_guanaco as chai  # noqa: E402
import requests  # noqa: E402
from chai_guanaco import chat, feedback, formatters, metrics, submit, utils  # noqa: E402

utils.BASE_URL = chat.BASE_URL = feedback.BASE_URL = URL
data = Path(os.environ["GUANACO_DATA_DIR"])
data.mkdir(exist_ok=True)
(data / "developer_key.json").write_text(KEY)


def printed(work: Callable[[], object], typed: str = "") -> str:
    sys.stdin = io.StringIO(typed)
    with contextlib.redirect_stdout(io.StringIO()) as screen:
        work()
    return screen.getvalue()


def refusal(work: Callable[[], object]) -> str:
    try:
        printed(work, "accept\n")
    except AssertionError as error:
        return str(error)
    raise SystemExit("that should have been refused")


def post_feedback(submission: str, user: int) -> None:
    """The client has no call for this. The user types 5 characters a second."""
    turns, now = [], datetime.now(UTC)
    for turn in range(6):
        reply, message = "b" * (5 + (turn * 7 + user * 3) % 11), "u" * (5 + turn * 5 + user)
        turns.append({"sender": "Unit_9", "message": reply, "sent_at": now.isoformat()})
        now += timedelta(seconds=len(message) / 5)
        turns.append({"sender": "user", "message": message, "sent_at": now.isoformat()})
        now += timedelta(seconds=1)
    body = {"bot_name": "Unit_9", "user_id": f"user_{user}", "chat_history": turns}
    verdict = {"thumbs_up": user > 0, "text": "Well said", "public": True}
    url, headers = f"{URL}/feedback/{submission}", {"developer_key": KEY}
    requests.post(url, json=body | verdict, headers=headers).raise_for_status()


# An event is raised, and nothing is looked up.
with contextlib.suppress(PermissionError):
    sys.audit("socket.getaddrinfo", "elsewhere.invalid", 443, 0, 0, 0)
    raise SystemExit("other hosts are not refused")

submitter = chai.ModelSubmitter(verbose=True)
faulty = {"model_repo": MODEL, "generation_params": {"temperture": 1}}
assert "did you mean temperature" in refusal(lambda: submitter.submit(faulty))
assert "missing or wrong" in refusal(lambda: chai.get_my_submissions(developer_key="wrong"))

spec = {
    "model_repo": MODEL,
    "model_name": "first try",
    "generation_params": {"temperature": 0.9, "top_k": 40, "repetition_penalty": 1.13},
    "formatter": formatters.VicunaFormatter(),
}
log = printed(lambda: submitter.submit(spec), "accept\n")
assert "INFO:Running pipeline stage MKMLizer" in log and "successfully deployed" in log, log
assert chai.get_my_submissions() == {(ID := "tiny-llama_v1"): "deployed"}

config = chat.BotConfig("A gardening robot.", "", "Good cycle.", "Unit_9")
bot = chat.Bot(chat.get_chat_endpoint_url(ID), KEY, config)
first, second = bot.get_response("Hello"), bot.get_response("And then?")
opening = "### Instruction:\nA gardening robot.\n### Input:\n\nUnit_9: Good cycle.\nYou: Hello\n"
assert first["model_input"] == f"{opening}### Response:\nUnit_9:", first
assert "You: And then?" in second["model_input"] and second["model_name"] == "first try"

for user in range(4):
    post_feedback(ID, user)
verdicts = chai.get_feedback(ID)
assert list(verdicts.df.thumbs_up) == [False, True, True, True]
assert verdicts.df.user_id.nunique() == 4
assert "Well said" in printed(verdicts.sample)

(row,) = chai.get_leaderboard(max_workers=1).to_dict("records")
assert (row["submission_id"], row["developer_uid"], row["thumbs_up_ratio"]) == (ID, "ada", 0.75)
assert abs(row["user_writing_speed"] - 5) < 0.01, row
metrics.PUBLIC_LEADERBOARD_MINIMUM_FEEDBACK_COUNT = 0
# With no key given, this one sends none.
assert "first try" in printed(lambda: chai.display_leaderboard(regenerate=True, max_workers=1))

printed(lambda: chai.deactivate_model(ID))
assert chai.get_my_submissions() == {ID: "inactive"}
assert "redeploy it first" in refusal(lambda: bot.get_response("Still there?"))
printed(lambda: submit.teardown_model(ID))
print("agreed")
