"""Talks to the gateway through the official openai package.

Arguments: the gateway's URL, a developer's key, the ids of two models that have battled, and an
admin's token.
"""

import sys
from typing import Any

import openai

URL, KEY, MODEL, OTHER, ADMIN_TOKEN = sys.argv[1:]
assert URL.startswith("http://127.0.0.1:")
client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
assert [model.id for model in client.models.list()] == ["champion", MODEL, OTHER]
assert client.models.retrieve(MODEL).owned_by == "ada"

messages = [{"role": "system", "content": "A pirate."}, {"role": "user", "content": "Hello"}]
chat: dict[str, Any] = {"model": MODEL, "messages": messages, "seed": 1}
ranked = client.chat.completions.create(**chat, n=4)
assert (ranked.model, len(ranked.choices)) == (MODEL, 4)

# The same turn on Chaiverse's route shows the prompt, in which the system message is the persona.
turn = {"memory": "A pirate.", "chat_history": [{"sender": "user", "message": "Hello"}], "seed": 1}
own: Any = client.post(f"{URL}/models/{MODEL}/chat", body=turn, cast_to=object)
assert own["model_input"].startswith("Bot's Persona: A pirate.")
assert [one.message.content for one in ranked.choices] == [one["text"] for one in own["candidates"]]
with client.chat.completions.stream(**chat) as stream:
    best = stream.until_done().current_completion_snapshot.choices[0].message.content
assert best == ranked.choices[0].message.content

single = chat | {"max_tokens": 24, "stop": [], "extra_body": {"best_of": 1, "ignore_eos": True}}
whole = client.chat.completions.create(**single)
usage = {"include_usage": True}
*chunks, last = client.chat.completions.create(**single, stream=True, stream_options=usage)
assert len(chunks) > 10 and {chunk.model for chunk in chunks} == {MODEL}
assert "".join(one.choices[0].delta.content for one in chunks) == whole.choices[0].message.content
assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 24)

app, blind = client.with_options(api_key=ADMIN_TOKEN), chat | {"model": "arena"}
battle = app.chat.completions.create(**blind)
with app.chat.completions.stream(**blind) as stream:
    streamed = stream.until_done().current_completion_snapshot
replies = [sorted(one.message.content for one in it.choices) for it in (battle, streamed)]
assert len(replies[0]) == 2 and replies[0] == replies[1] and best in replies[0]
assert battle.id == battle.to_dict()["battle_id"] != streamed.id

champion = client.chat.completions.create(**chat | {"model": "champion"}).model
assert champion == client.models.retrieve("champion").to_dict()["submission_id"]


def refused(
    kind: type[openai.APIError], words: str, by: openai.OpenAI = client, **change: Any
) -> None:
    try:
        by.chat.completions.create(**chat | change)
    except kind as error:
        assert isinstance(error.body, dict) and words in error.body["message"], error
    else:
        raise SystemExit(f"{change} should have been refused")


refused(openai.AuthenticationError, "wrong", by=client.with_options(api_key="wrong"))
refused(openai.NotFoundError, "use a submission's id, or champion", model="gpt-4")
refused(openai.BadRequestError, "top_p: 7 is out of range", top_p=7)
refused(openai.BadRequestError, "top_p: 7 is out of range", top_p=7, stream=True)
refused(openai.BadRequestError, "cannot call tools", tools=[{"type": "function"}])
refused(openai.APIStatusError, "send less", user="a" * 2**21)
client.post(f"{URL}/models/{MODEL}/deactivate", cast_to=object)
refused(openai.ConflictError, "redeploy it first")
print("agreed")
