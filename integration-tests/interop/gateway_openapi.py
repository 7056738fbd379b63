"""Validates the OpenAPI document, calls each of its operations, and holds the answers to it.

Arguments: the gateway's URL, a developer's key, a model's folder, one of their two models' ids,
an admin token, and a link of the console. That model is left as the champion.
"""

import json
import sys
import time
import urllib.error
import urllib.request
from typing import Any

import jsonschema
import openapi_spec_validator

URL, KEY, FOLDER, MODEL, ADMIN_TOKEN, LINK = sys.argv[1:]
assert URL.startswith("http://127.0.0.1:")
with urllib.request.urlopen(f"{URL}/openapi.json") as served:
    DOCUMENT = json.load(served)
openapi_spec_validator.validate(DOCUMENT)
uncalled = {(path, method) for path, item in DOCUMENT["paths"].items() for method in item}


def check(value: object, described: Any) -> None:
    schema = described["content"]["application/json"]["schema"]
    jsonschema.validate(value, schema | {"components": DOCUMENT["components"]})


def call(method: str, path: str, body: object = None, *, query: str = "", id: str = MODEL) -> Any:
    uncalled.discard((path, method))
    operation = DOCUMENT["paths"][path][method]
    if body is not None:
        check(body, operation["requestBody"])
    data = None if body is None else json.dumps(body).encode()
    url, headers = f"{URL}{path.format(id=id)}?{query}", {"Content-Type": "application/json"}
    # Both models are the developer's own, so it is a guest who votes on them.
    if operation["summary"].endswith("For admins"):
        headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
    elif not path.startswith("/battles"):
        headers["Authorization"] = f"Bearer {KEY}"
    success = operation["responses"].get("200")
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, data, headers, method=method.upper())
        )
    except urllib.error.HTTPError as refusal:
        answer = json.load(refusal)
        check(answer, DOCUMENT["components"]["responses"]["Error"])
        assert success is None or refusal.code == 409, (path, answer)
        return answer
    with response:
        kind = response.headers.get_content_type()
        assert kind in success["content"], (path, kind)
        if kind == "application/json":
            check(answer := json.load(response), success)
            return answer


turns = [{"sender": "Bot", "message": "Hello"}, {"sender": "user", "message": "Hi"}]
battle = call("post", "/battles", {"chat_history": turns})
vote = call("post", "/battles/{id}/vote", {"winner": "a"}, id=battle["battle_id"])
again = {"battle_id": battle["battle_id"], "voter": "u1", "winner": "b"}
receipt = call("post", "/votes", {"votes": [again, again | {"battle_id": "unknown"}]})
assert (receipt["repeated"], len(receipt["refused"])) == (1, 1)
call("get", "/ratings/head-to-head", query=f"models={vote['model_a']},{vote['model_b']}")
call("post", "/sign-in", {"code": LINK.partition("#code=")[2]})
call("post", "/champion/auto")
assert call("post", "/models/{id}/promote")["champion"] == MODEL
call("post", "/models/{id}/chat", {"chat_history": turns})
call("post", "/feedback/{id}", {"thumbs_up": True, "chat_history": turns})
call("post", "/feedback/{id}/withdraw", {"started_at": "2026-01-02T03:04:05Z"})
call("post", "/cards", {"card": {"name": "Mira", "description": "A keeper."}})
assert MODEL in call("get", "/names", query=f"models={MODEL}")["names"]
call("post", "/ratings.csv", {"models": [MODEL]})
call(
    "post",
    "/v1/chat/completions",
    {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]},
)
call("post", "/v1/completions", {"model": MODEL, "prompt": "Hi"})
call("post", "/models/submit", {"model_repo": FOLDER, "formatter": "chatml"}, query="dry_run=true")
spare = call("post", "/models/submit", {"model_repo": FOLDER})["submission_id"]
call("post", "/models/submit_blend", {"submissions": [MODEL, spare]}, query="dry_run=true")
assert "is no endpoint" in call("post", "/models/{id}/key", {"api_key": "sk-1"})["detail"]
comparison = {"contenders": [MODEL], "vary": {"seed": [1, 2]}, "judge": "persona"}
experiment = call("post", "/experiments", comparison)["experiment_id"]
while call("get", "/experiments/{id}", id=experiment)["status"] == "running":
    time.sleep(0.5)
call("get", "/experiments/{id}/report", id=experiment)
call("get", "/experiments/{id}/details", id=experiment)
call("post", "/experiments/{id}/teardown", id=experiment)
for order in ("evaluate", "deactivate", "redeploy", "teardown"):
    for method in ("get", "post"):
        call(method, f"/models/{{id}}/{order}", id=spare)
for path, method in sorted(uncalled):
    call(method, path)
print("agreed")
