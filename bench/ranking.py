"""Ranking 16 candidates with GPT-2 small, against PyTorch with the shared context cached.

Our time is that of a whole HTTP request to a generator so small that it costs next to nothing.
PyTorch scores the very texts that this request scored.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoTokenizer,
    GPT2ForSequenceClassification,
    LlamaConfig,
    LlamaForCausalLM,
)

from .environment import ENGLISH, ROOT, Environment, output_of
from .figures import Figure, at_most, side_by_side, speedup, timed

CONTEXT, REPLY, CANDIDATES = 192, 64, 16


def save_generator(folder: Path, tokenizer: Any) -> None:
    """Every token that it can say is a whole word, so a reply has as many tokens for GPT-2."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    model = LlamaForCausalLM(config)
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    is_word = [piece[0] == "Ġ" and piece[1:].isascii() and piece[1:].isalpha() for piece in pieces]
    model.model.embed_tokens.weight[:, 0] = 1
    model.lm_head.weight[:, 0] = torch.tensor(is_word) * 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def pytorch(model: Any, context: list[int], replies: list[list[int]]) -> Any:
    cache = model.transformer(torch.tensor([context]), use_cache=True).past_key_values
    cache.batch_repeat_interleave(len(replies))
    return model(torch.tensor(replies), cache=cache).logits[:, 1]


def run(environment: Environment) -> Iterator[Figure]:
    torch.set_num_threads(environment.threads)
    with environment.scratch() as scratch, torch.inference_mode():
        reward, generator = scratch / "reward", scratch / "generator"
        output_of(sys.executable, ROOT / "integration-tests/interop/untrained_reward.py", reward)
        tokenizer = AutoTokenizer.from_pretrained(reward)
        model = GPT2ForSequenceClassification.from_pretrained(reward)
        save_generator(generator, tokenizer)
        context = tokenizer.encode(ENGLISH.read_text()[:2000])[:CONTEXT]

        with (
            environment.artifact(reward) as ranker,
            environment.artifact(generator) as speaker,
            environment.predictor(speaker, "--reward", ranker) as predictor,
        ):
            settings = {"max_tokens": REPLY, "ignore_eos": True, "top_k": 40, "seed": 0}
            request = partial(predictor.complete, prompt=context, n=CANDIDATES, **settings)
            choices = request()["choices"]
            replies = [tokenizer.encode(choice["text"]) for choice in choices]
            assert [len(reply) for reply in replies] == [REPLY] * CANDIDATES
            peer = partial(pytorch, model, context, replies)
            expected, scores = peer(), torch.tensor([choice["score"] for choice in choices])
            ours, theirs = side_by_side(7, partial(timed, request), partial(timed, peer))
    yield speedup("16 candidates, GPT-2 small", ours, "PyTorch", theirs, 1.5)
    error, spread = (scores - expected).abs().max(), expected.max() - expected.min()
    yield at_most("largest difference in score", float(error / spread), 0.1, "of the spread")
