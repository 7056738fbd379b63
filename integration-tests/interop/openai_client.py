"""Talks to the predictor at the given loopback URL through the official openai package."""

import sys

import openai

assert sys.argv[1].startswith("http://127.0.0.1:")
client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1", api_key="unused")
assert [model.id for model in client.models.list()] == ["m"]

completion = client.completions.create(model="m", prompt="The", n=2, best_of=4, logprobs=1)
assert len(completion.choices) == 2
assert completion.choices[0].logprobs.token_logprobs[0] < 0

messages = [{"role": "user", "content": "Hello"}]
chat = {"model": "m", "messages": messages, "seed": 1, "extra_body": {"best_of": 1}}
whole = client.chat.completions.create(**chat).choices[0].message
with client.chat.completions.stream(**chat) as stream:
    streamed = stream.until_done().current_completion_snapshot.choices[0].message
assert whole.content
assert (streamed.role, streamed.content) == ("assistant", whole.content)

try:
    client.chat.completions.create(**chat, top_p=7)
except openai.BadRequestError as error:
    assert "top_p: 7 is out of range" in error.message
    print("agreed")
