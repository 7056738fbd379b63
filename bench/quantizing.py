"""Quantizing against llama-quantize, and the quantizer's memory at the shape of a 7B model."""

import json
import math
import os
import shutil
import struct
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import MistralConfig, MistralForCausalLM

from .environment import PEAK_KILOBYTES, Environment, output_of
from .figures import Figure, at_most, side_by_side, speedup, timed


def write_7b(folder: Path, tokenizer: Path) -> None:
    """Mistral 7B's tensors, filled with one block of noise over and over."""
    config = MistralConfig(architectures=["MistralForCausalLM"])
    config.save_pretrained(folder)
    shutil.copy(tokenizer, folder)
    with torch.device("meta"):
        tensors = MistralForCausalLM(config).state_dict()
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + 2 * math.prod(tensor.shape)
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [start, end]}
    noise = (torch.randn(1 << 23) * 0.02).bfloat16().view(torch.uint8).numpy().tobytes()
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(noise)):
            file.write(noise[: end - start])


def write_lora(folder: Path, base: Path) -> None:
    """A DoRA of rank 64 on every projection of Mistral 7B."""
    rank, tensors = 64, {}
    with torch.device("meta"):
        weights = MistralForCausalLM(MistralConfig()).state_dict()
    for name, weight in weights.items():
        if name.endswith("_proj.weight"):
            layer = f"base_model.model.{name.removesuffix('.weight')}"
            outputs, inputs = weight.shape
            tensors[f"{layer}.lora_A.weight"] = torch.randn(rank, inputs) * 0.02
            tensors[f"{layer}.lora_B.weight"] = torch.randn(outputs, rank) * 0.02
            tensors[f"{layer}.lora_magnitude_vector"] = torch.ones(outputs)
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "use_dora": True}
    config["base_model_name_or_path"] = str(base)
    (folder / "adapter_config.json").write_text(json.dumps(config))


def run(environment: Environment) -> Iterator[Figure]:
    model = environment.smollm2("1.7B")
    gguf = environment.gguf(model, "bf16")

    def ours(scheme: str) -> float:
        with environment.scratch() as out:
            os.sync()
            return timed(partial(output_of, *environment.quantize_command(model, out, scheme)))

    def theirs(kind: str) -> float:
        with environment.scratch() as out:
            os.sync()
            arguments = [gguf, out / "model.gguf", kind, environment.threads]
            return timed(partial(environment.llama, "quantize", *arguments))

    for scheme, kind, target in [("int8", "Q8_0", 2.0), ("int4", "Q4_0", 1.0)]:
        our_time, their_time = side_by_side(5, partial(ours, scheme), partial(theirs, kind))
        yield speedup(f"1.7B to {scheme}", our_time, f"llama-quantize {kind}", their_time, target)

    with environment.scratch() as large, environment.scratch() as adapter:
        write_7b(large, model / "tokenizer.json")
        write_lora(adapter, large)
        for name, source in [("peak memory at 7B", large), ("the same with an adapter", adapter)]:
            with environment.scratch() as out:
                command = environment.quantize_command(source, out)
                peak = int(output_of(sys.executable, "-c", PEAK_KILOBYTES, *command)) * 1024
            yield at_most(name, peak / 1e6, 512, "MB")
