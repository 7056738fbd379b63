"""Writes an int8 artifact of a Llama with byte-level BPE as a GGUF file, in float16."""

import json
import sys
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file

folder = Path(sys.argv[1])
config = json.loads((folder / "config.json").read_text())
tokenizer = json.loads((folder / "tokenizer.json").read_text())
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(sys.argv[2], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(config["rope_theta"])

vocabulary = tokenizer["model"]["vocab"]
tokens = sorted(vocabulary, key=vocabulary.get)
controls = {token["content"] for token in tokenizer["added_tokens"]}
merges = tokenizer["model"]["merges"]
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
kinds = gguf.TokenType
writer.add_token_types([kinds.CONTROL if token in controls else kinds.NORMAL for token in tokens])
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
writer.add_eos_token_id(config["eos_token_id"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
tensors = {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}
for key, weight in tensors.items():
    layer, kind = key.rsplit(".", 1)
    if kind == "weight_packed":
        scales = tensors[f"{layer}.weight_scale"].float()
        groups = weight.view(torch.uint8).float().sub(128).view(*scales.shape, -1)
        weight = (groups * scales[..., None]).flatten(1)
    elif kind != "weight":
        continue
    # llama.cpp rotates neighbouring numbers, where transformers rotates a head's two halves.
    if count := heads.get(layer.rsplit(".", 1)[-1]):
        weight = weight.view(count, 2, -1, weight.shape[1]).transpose(1, 2).flatten(0, 2)
    weight = weight.half() if weight.dim() == 2 else weight.float()
    writer.add_tensor(f"{names.get_name(layer)}.weight", weight.numpy())

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
