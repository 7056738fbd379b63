"""Sends the gateway every field, role and part that the openai package's request types have.

Arguments: the gateway's URL, a developer's key, and the id of a deployed model.
"""

import sys
from typing import Any, get_args

import openai
from openai.types import Completion, chat, completion_create_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import TypeAdapter

URL, KEY, MODEL = sys.argv[1:]
assert URL.startswith("http://127.0.0.1:")
client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY, max_retries=0)

CALL = {"name": "weather", "arguments": "{}"}
TOOL = {"type": "function", "function": {"name": "weather"}}
PART = {"type": "text", "text": "Hi"}
HISTORY = [
    {"role": "developer", "content": [PART]},
    {"role": "system", "content": "A pirate.", "name": "Ada"},
    {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "1", "content": [PART]},
    {"role": "assistant", "content": None, "function_call": CALL},
    {"role": "function", "name": "weather", "content": None},
    {"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
    {"role": "assistant", "content": None, "refusal": "No"},
    {"role": "user", "content": [PART], "name": "Bo"},
]
BOTH: list[dict[str, Any]] = [
    {"frequency_penalty": -2, "presence_penalty": 2, "temperature": 2, "top_p": 0},
    {"logit_bias": {"5": 100, "6": -100}, "seed": -(2**63), "user": "u"},
    {"n": 128, "max_tokens": 1, "stop": ["a", "b", "c", ""]},
    {"max_tokens": 2**40, "stop": "e"},
    {"n": 2, "stream": True, "stream_options": {"include_usage": True}},
]
CHATS = BOTH + [
    {"messages": HISTORY},
    {"max_tokens": None, "max_completion_tokens": 8, "logprobs": True, "top_logprobs": 20},
    {"logprobs": True, "stream": True, "stream_options": {"include_obfuscation": False}},
    {"tools": [TOOL], "tool_choice": "none", "parallel_tool_calls": True},
    {"functions": [TOOL["function"]], "function_call": "none", "tool_choice": "auto"},
    {"response_format": {"type": "text"}, "modalities": ["text"], "verbosity": "low"},
    {"metadata": {"a": "b"}, "store": True, "safety_identifier": "s", "service_tier": "flex"},
    {"prompt_cache_key": "k", "prompt_cache_retention": "24h", "prompt_cache_options": {}},
    {"reasoning_effort": "high", "prediction": {"type": "content", "content": "Hi"}},
]
TEXTS = BOTH + [
    *({"prompt": prompt} for prompt in (None, "", ["a", "b"], [5, 6], [[5], [6]])),
    {"best_of": 20, "echo": True, "logprobs": 5},
    {"best_of": 0, "suffix": None, "logprobs": 0, "stream": True},
]
PICTURE = {"type": "image_url", "image_url": {"url": "data:,"}}
# The refusal must name the first field of each.
IMPOSSIBLE_CHATS: list[dict[str, Any]] = [
    {"tools": [TOOL]},
    {"functions": [TOOL["function"]]},
    {"audio": {"format": "wav", "voice": "ash"}, "modalities": ["text", "audio"]},
    {"response_format": {"type": "json_object"}},
    {"web_search_options": {}},
    {"moderation": {"model": "any"}},
    {"messages": [{"role": "user", "content": [PICTURE]}]},
]
IMPOSSIBLE_TEXTS: list[dict[str, Any]] = [{"suffix": "end"}]


def check(route: Any, types: Any, base: dict, answers: tuple, served: list, refused: list) -> None:
    schema = TypeAdapter(types.CompletionCreateParams)
    sent = {field for change in [base, *served, *refused] for field in change}
    assert sent == set(types.CompletionCreateParamsStreaming.__annotations__)
    for change in served:
        schema.validate_python(base | change)
        answer = route.create(**base | change)
        chunks, kind = (list(answer), answers[1]) if "stream" in change else ([answer], answers[0])
        choices = {choice.index for chunk in chunks for choice in chunk.choices}
        assert len(choices) >= change.get("n", 1), change
        for chunk in chunks if kind else []:
            kind.model_validate(chunk.to_dict(warnings=False))
    for change in refused:
        schema.validate_python(base | change)
        try:
            route.create(**base | change)
        except openai.BadRequestError as error:
            assert next(iter(change)) in error.message, error
        else:
            raise SystemExit(f"{change} should have been refused")


assert len({turn["role"] for turn in HISTORY}) == len(get_args(chat.ChatCompletionMessageParam))
hello = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
answers = (ChatCompletion, ChatCompletionChunk)
check(
    client.chat.completions, chat.completion_create_params, hello, answers, CHATS, IMPOSSIBLE_CHATS
)
# The package's type has no room for the nulls that OpenAI itself sends in streams and with echo.
the = {"model": MODEL, "prompt": "The"}
check(client.completions, completion_create_params, the, (None, None), TEXTS, IMPOSSIBLE_TEXTS)
Completion.model_validate(client.completions.create(**the, logprobs=2).to_dict())

for create, request in [
    (
        client.chat.completions.create,
        hello | {"messages": [{"role": "user", "content": "~" * 9000}]},
    ),
    (client.completions.create, the | {"prompt": "~" * 9000}),
]:
    try:
        create(**request)
    except openai.BadRequestError as error:
        assert error.code == "context_length_exceeded", error
    else:
        raise SystemExit("a prompt beyond the context should have been refused")
print("agreed")
