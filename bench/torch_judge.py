"""`tiltyard reward train` in PyTorch: the same states, folds, penalties and fit.

It has what we have: the trunk is cut, each distinct reply is read once, and a prompt once for all
of its replies, which follow it in one sequence under a mask. All folds are fitted as one matrix.
"""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, logging

FOLDS, INNER_FOLDS, DEALS = 3, 4, 3
STRENGTHS = [30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001]

type Tensor = Any


def states(model: Any, texts: list[list[int]], first_layer: int) -> Tensor:
    """By text, layer and number."""
    columns = enumerate(zip(*texts, strict=False))
    shared = next(at for at, tokens in columns if len(set(tokens)) > 1)
    parts = [texts[0][:shared], *(text[shared:] for text in texts)]
    owner = torch.tensor([number for number, part in enumerate(parts) for _ in part])
    positions = [at + shared * (n > 0) for n, part in enumerate(parts) for at in range(len(part))]
    sees = ((owner[:, None] == owner) | (owner == 0)).tril()
    hidden = model(
        torch.tensor([[token for part in parts for token in part]]),
        attention_mask=sees[None, None],
        position_ids=torch.tensor([positions]),
        use_cache=False,
        output_hidden_states=True,
    ).hidden_states
    ends = torch.tensor([len(part) for part in parts]).cumsum(0)[1:] - 1
    normalized = [model.norm(layer[0, ends]) for layer in hidden[first_layer:-1]]
    return torch.stack([*normalized, hidden[-1][0, ends]], 1).float()


def differences(base: Path, pairs: Path, dtype: Any) -> tuple[Tensor, Tensor]:
    """By layer, pair and number; and each pair's prompt."""
    layers = AutoConfig.from_pretrained(base).num_hidden_layers
    first, last = math.ceil(layers / 4), math.ceil(2 * layers / 3)
    # It would list the layers that are left out.
    logging.set_verbosity_error()
    model = AutoModel.from_pretrained(base, dtype=dtype, num_hidden_layers=last)
    tokenizer = AutoTokenizer.from_pretrained(base)
    by_prompt = defaultdict(list)
    for row in map(json.loads, pairs.read_bytes().splitlines()):
        by_prompt[row["prompt"]].append((row["chosen"], row["rejected"]))
    rows, prompts = [], []
    for number, (prompt, choices) in enumerate(by_prompt.items()):
        replies = sorted({reply for pair in choices for reply in pair})
        asked = {"role": "user", "content": prompt}
        chats = [[asked, {"role": "assistant", "content": reply}] for reply in replies]
        texts = tokenizer.apply_chat_template(chats, return_dict=False)
        of = dict(zip(replies, states(model, texts, first), strict=True))
        rows += [of[chosen] - of[rejected] for chosen, rejected in choices]
        prompts += [number] * len(choices)
    return torch.stack(rows, 1), torch.tensor(prompts)


def fit(rows: Tensor, masks: Tensor, strength: Tensor, weights: Tensor) -> Tensor:
    """Newton's method by conjugate gradients, for each column of `masks` and `weights` at once."""
    shares = masks / masks.sum(0)
    for _ in range(30):
        misses = torch.sigmoid(-rows @ weights)
        downhill = rows.T @ (misses * shares) - strength * weights
        curvatures = misses * (1 - misses) * shares
        step, residual, direction = torch.zeros_like(weights), downhill, downhill
        square = first = residual.square().sum(0)
        while (square > first / 100).any():
            bent = rows.T @ (curvatures * (rows @ direction)) + strength * direction
            length = square / (direction * bent).sum(0)
            step, residual = step + length * direction, residual - length * bent
            earlier, square = square, residual.square().sum(0)
            direction = residual + square / earlier * direction
        weights = weights + step
        if (downhill * step).sum(0).max() / 2 < 1e-4:
            break
    return weights


def agreement(by_layer: Tensor, prompts: Tensor) -> float:
    torch.manual_seed(0)
    deals = [torch.randperm(int(prompts.max()) + 1)[prompts] for _ in range(DEALS)]
    # Each choice has its pairs, and the deals of its inner folds. The last is the judge's own.
    choices = [(deal % FOLDS != fold, [deal]) for deal in deals for fold in range(FOLDS)]
    choices.append((prompts >= 0, deals))
    splits = [
        (number, is_in, deal // FOLDS % INNER_FOLDS == fold)
        for number, (is_in, own) in enumerate(choices)
        for deal in own
        for fold in range(INNER_FOLDS)
    ]
    owners = torch.tensor([number for number, _, _ in splits])
    fitted = torch.stack([is_in & ~is_held for _, is_in, is_held in splits], 1).float()
    held = torch.stack([is_in & is_held for _, is_in, is_held in splits], 1).float()
    whole = torch.stack([is_in for is_in, _ in choices], 1).float()

    lowest, margins = torch.full([len(choices)], math.inf), torch.zeros_like(whole)
    for rows in by_layer:
        rows = rows / rows.square().mean(0).sqrt()
        weights = torch.zeros(rows.shape[1], len(splits))
        best, chosen = torch.full_like(lowest, math.inf), torch.zeros_like(lowest)
        for strength in STRENGTHS:
            weights = fit(rows, fitted, torch.tensor(strength), weights)
            losses = (torch.nn.functional.softplus(-rows @ weights) * held).sum(0)
            loss = torch.zeros_like(best).index_add(0, owners, losses)
            if not (loss < best).any():
                break
            chosen, best = torch.where(loss < best, strength, chosen), best.minimum(loss)
        heads = fit(rows, whole, chosen, torch.zeros(rows.shape[1], len(choices)))
        margins, lowest = torch.where(best < lowest, rows @ heads, margins), lowest.minimum(best)
    return float(((margins > 0) * (1 - whole)).sum() / (1 - whole).sum())


def train(base: Path, pairs: Path, dtype: Any) -> float:
    """The agreement on prompts that it never saw. It saves nothing."""
    with torch.inference_mode():
        return agreement(*differences(base, pairs, dtype))
