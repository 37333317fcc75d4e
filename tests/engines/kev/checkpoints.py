"""Kev checkpoints of seeded random weights, in the released layouts."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import Qwen3_5TextConfig, Qwen3_5TextModel

DELIMITERS = ["<|fim_prefix|>", "<|fim_middle|>", "<|box_start|>", "<|box_end|>", "<|fim_suffix|>"]
TEMPERATURE = 1.7
RANK, ALPHA = 4, 8

TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
SHAPE_0_8B = {
    "vocab_size": 248_320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}


def tiny_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}|\s*\n|[^\p{L}\p{N}]"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    text = "Policy User Agent Tool result Proposed call: the order was cancelled, and did the user agree? yes no please"
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([text], trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    return tokenizer


def random_backbone(shape):
    """The config, and weights in bfloat16 that are large enough for every input to move an answer."""
    rotary = shape["head_dim"] // 8
    rope = {
        "rope_type": "default",
        "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [(rotary + 2 - axis) // 3 for axis in range(3)],
    }
    config = Qwen3_5TextConfig(**shape, rope_parameters=rope)
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in Qwen3_5TextModel(config).state_dict().items()}
    torch.manual_seed(0)
    return config, {name: _random_weight(name, size).bfloat16() for name, size in shapes.items()}


def _random_weight(name, size):
    if name.endswith("A_log"):
        return torch.linspace(-6, 0, size[0])
    if len(size) == 1:
        return torch.randn(size) * 0.1 + name.endswith("linear_attn.norm.weight")
    return torch.randn(size) * size[-1] ** -0.5


def write_full(folder, config, weights, tokenizer):
    _write_backbone(folder, config.to_dict(), weights)
    _write_head(folder, config, tokenizer, base="unused/base", weights="full")
    return folder


def write_adapter(folder, config, weights, tokenizer):
    """Writes `folder` and, beside it, `base`. Returns the merged weights."""
    base = {f"model.language_model.{name}": tensor for name, tensor in weights.items()}
    base["model.visual.unused"] = torch.zeros(2)
    _write_backbone(folder.with_name("base"), {"model_type": "qwen3_5", "text_config": config.to_dict()}, base)
    _write_head(folder, config, tokenizer, base="../base")
    modules = [name.removesuffix(".weight") for name in weights if "proj" in name]
    adapter, merged = {}, dict(weights)
    for module in modules:
        weight = weights[f"{module}.weight"]
        a, b = torch.randn(RANK, weight.shape[1]) * 0.1, torch.randn(weight.shape[0], RANK) * 0.1
        adapter |= {f"base_model.model.{module}.lora_A.weight": a, f"base_model.model.{module}.lora_B.weight": b}
        merged[f"{module}.weight"] = weight.float() + ALPHA / RANK * b @ a
    save_file(adapter, folder / "adapter_model.safetensors")
    targets = sorted({module.rpartition(".")[2] for module in modules})
    (folder / "adapter_config.json").write_text(json.dumps({"r": RANK, "lora_alpha": ALPHA, "target_modules": targets}))
    return merged


def _write_backbone(folder, config, weights):
    shard = "model-00001-of-00001.safetensors"
    folder.mkdir(parents=True)
    save_file(weights, folder / shard, {"format": "pt"})
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, shard)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(config))


def _write_head(folder, config, tokenizer, **fields):
    folder.mkdir(exist_ok=True)
    torch.manual_seed(1)
    head = {f"{side}.weight": torch.randn(32, config.hidden_size) * 1.5 * config.hidden_size**-0.5 for side in "qk"}
    head |= {f"{side}.bias": torch.randn(32) * 0.1 for side in "qk"}
    torch.save({"head": head, "head_dim": 32, "temperature": TEMPERATURE, **fields}, folder / "head.pt")
    tokenizer.add_special_tokens(DELIMITERS)
    tokenizer.save(str(folder / "tokenizer.json"))
