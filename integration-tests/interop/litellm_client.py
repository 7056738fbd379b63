"""Talks to the gateway through LiteLLM.

Arguments: the gateway's URL, a developer's key, and the id of a deployed model.
"""

import os
import sys

# Otherwise it downloads a list of prices as it is imported.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import litellm

URL, KEY, MODEL = sys.argv[1:]
assert URL.startswith("http://127.0.0.1:")
litellm.suppress_debug_info = True
server = {"api_base": f"{URL}/v1", "api_key": KEY, "seed": 1}
chat = server | {"model": f"openai/{MODEL}", "messages": [{"role": "user", "content": "Hello"}]}

whole = litellm.completion(**chat, max_tokens=100_000, stop="e", response_format={"type": "text"})
assert whole.model == MODEL and whole.usage.completion_tokens > 0
chunks = litellm.completion(**chat, max_tokens=100_000, stop="e", stream=True)
streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
assert streamed == (whole.choices[0].message.content or "")
assert len(litellm.completion(**chat, n=2).choices) == 2

text = litellm.text_completion(**server, model=f"text-completion-openai/{MODEL}", prompt="The")
assert text.choices[0].text

try:
    litellm.completion(**chat | {"messages": [{"role": "user", "content": "~" * 9000}]})
except litellm.ContextWindowExceededError:
    print("agreed")
