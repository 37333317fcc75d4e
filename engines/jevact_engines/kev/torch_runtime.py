"""The backbone on torch: transformers' modules and kernels, driven over packed rows.

transformers' own forward pass changes its cache in place, pads a batch, and copies the past for every row.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

from jevact_dsl.judge import JudgeError
from jevact_engines.kev import onednn
from jevact_engines.kev.checkpoint import Checkpoint
from jevact_engines.kev.delta_rule import gated_delta_rule
from jevact_engines.kev.packing import pack
from jevact_engines.kev.runtime import CPU_PASS_TOKENS, CUDA_PASS_TOKENS, Pass, Past, Row

_EMBEDDING = "embed_tokens.weight"


@dataclass
class _Work:
    """One pass: what every layer is given, and what the layers leave for the next pass."""

    past: Past
    packing: Mapping[str, Tensor]
    mask: Tensor
    rotation: tuple[Tensor, Tensor]
    segment: dict[str, Tensor] = field(default_factory=dict)
    recurrent: dict[str, Tensor] = field(default_factory=dict)


class TorchRuntime:
    """Runs Kev's backbone on torch."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._model: Any = _load_model(checkpoint, device, dtype)
        self._carried = checkpoint.config.linear_conv_kernel_dim - 1
        self._delta_rule: Callable[..., Any] = gated_delta_rule
        self.pass_tokens = CPU_PASS_TOKENS
        if device.type == "cuda":
            # transformers hands this to flash-linear-attention, where that is installed.
            self._delta_rule = partial(qwen.torch_chunk_gated_delta_rule, use_qk_l2norm_in_kernel=True)
            self.pass_tokens = CUDA_PASS_TOKENS

    def run(self, past: Past, rows: Sequence[Row]) -> Pass:
        try:
            with torch.inference_mode():
                return self._forward(past, rows)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise MemoryError from error
            raise JudgeError(f"Kev failed on {self._device}: {error}") from error

    def _forward(self, past: Past, rows: Sequence[Row]) -> Pass:
        model = self._model
        packing = {k: torch.tensor(v, device=self._device) for k, v in pack(rows, past.length, self._carried).items()}
        hidden = model.embed_tokens(packing["tokens"]).to(self._dtype)
        mask = torch.where(packing["visible"], 0.0, -torch.inf).to(self._dtype)
        work = _Work(past, packing, mask, model.rotary_emb(hidden, packing["positions"].expand(3, 1, -1)))
        for index, layer in enumerate(model.layers):
            # Past its keys and values, the last layer matters only where it is read.
            wanted = packing["read"] if layer is model.layers[-1] else slice(None)
            normed = layer.input_layernorm(hidden)
            if hasattr(layer, "self_attn"):
                mixed = _attend(layer.self_attn, index, normed, wanted, work)
            else:
                mixed = self._recur(layer.linear_attn, index, normed, work)[wanted]
            hidden = hidden[wanted] + mixed
            hidden += layer.mlp(layer.post_attention_layernorm(hidden))
        return Pass(model.norm(hidden).float().cpu().numpy(), work.segment, work.recurrent)

    def _recur(self, net: Any, index: int, hidden: Tensor, work: _Work) -> Tensor:
        grid = work.packing["grid"]
        query, key, value = _convolve(net, index, hidden, work).tensor_split([net.key_dim, 2 * net.key_dim], -1)
        query, key = (torch.unflatten(part, -1, (-1, net.head_k_dim)) for part in (query, key))
        if (shared := net.num_v_heads // net.num_k_heads) > 1:
            query, key = (part.repeat_interleave(shared, 2) for part in (query, key))
        decay = -net.A_log.float().exp() * functional.softplus(net.in_proj_a(hidden).float() + net.dt_bias)
        state = work.past.recurrent.get(f"{index}.recurrent")
        output, state = self._delta_rule(
            query,
            key,
            torch.unflatten(value, -1, (-1, net.head_v_dim)),
            g=decay[grid],
            beta=net.in_proj_b(hidden).sigmoid()[grid],
            initial_state=None if state is None else state.expand(len(grid), -1, -1, -1),
            output_final_state=len(grid) == 1,
        )
        work.recurrent[f"{index}.recurrent"] = state
        output = output.flatten(0, 1).index_select(0, work.packing["ungrid"])
        projected: Tensor = net.out_proj(net.norm(output, net.in_proj_z(hidden).view_as(output)).flatten(1))
        return projected


def _convolve(net: Any, index: int, hidden: Tensor, work: _Work) -> Tensor:
    """The causal convolution of each row over the same carried inputs, as [row, step, channel]."""
    new = net.in_proj_qkv(hidden)
    carried = work.past.recurrent.get(f"{index}.conv", new.new_zeros(net.conv_kernel_size - 1, net.conv_dim))
    inputs = torch.cat([carried, new])
    work.recurrent[f"{index}.conv"] = inputs[len(new) :].clone()
    # Summed in fp32 and rounded once, as a convolution kernel does.
    taps, weights = work.packing["taps"], net.conv1d.weight[:, 0].T.float().contiguous()
    # Each tap is the one before it a step later, so a row's carried inputs and its own are gathered once.
    padded = functional.embedding(torch.cat([taps[:-1, :, 0].T, taps[-1]], 1), inputs).float()
    steps = taps.shape[-1]
    total = padded[:, :steps] * weights[0]
    for shift in range(1, len(weights)):
        total.addcmul_(padded[:, shift : shift + steps], weights[shift])
    return functional.silu(total, inplace=True).to(new.dtype)


def _attend(attention: Any, index: int, hidden: Tensor, wanted: Tensor | slice, work: _Work) -> Tensor:
    width = attention.head_dim
    query, gate = attention.q_proj(hidden[wanted]).unflatten(-1, (-1, 2 * width)).chunk(2, -1)
    query = _rotate(attention.q_norm(query), *(angles[0, wanted] for angles in work.rotation))
    key = attention.k_norm(attention.k_proj(hidden).unflatten(-1, (-1, width)))
    new = {
        f"{index}.key": _rotate(key, *(angles[0] for angles in work.rotation)),
        f"{index}.value": attention.v_proj(hidden).unflatten(-1, (-1, width)).transpose(0, 1).contiguous(),
    }
    work.segment |= new
    keys, values = (torch.cat([*(segment[name] for segment in work.past.segments), new[name]], 1) for name in new)
    kernel = onednn.attention if onednn.applies(hidden.device, hidden.dtype) else _fused_attention
    output = kernel(torch.unflatten(query, 0, (len(keys), -1)), keys, values, work.mask[wanted])
    projected: Tensor = attention.o_proj((output.flatten(0, 1).transpose(0, 1) * gate.sigmoid()).flatten(1))
    return projected


def _fused_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Key/value heads stand as the batch, so that a group of query heads shares one without a copy."""
    keys, values = (tensor[:, None].expand(-1, queries.shape[1], -1, -1) for tensor in (keys, values))
    mask = functional.pad(mask, (keys.shape[2] - mask.shape[1], 0))
    return functional.scaled_dot_product_attention(queries, keys, values, mask)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """From [token, head, width] to [head, token, width], with the rotary embedding on the first part of the width."""
    turned, still = heads.transpose(0, 1).tensor_split([cos.shape[-1]], -1)
    first, second = turned.chunk(2, -1)
    return torch.cat([turned * cos + torch.cat([-second, first], -1) * sin, still], -1)


def _load_model(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> nn.Module:
    model = checkpoint.skeleton()
    for name, tensor in checkpoint.weights():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        # Widening the embedding table would cost a gigabyte and change nothing.
        weight = tensor.to(device, tensor.dtype if name == _EMBEDDING else dtype, copy=True)
        if isinstance(module, nn.Linear) and onednn.applies(device, dtype):
            model.set_submodule(path, onednn.PackedLinear(weight))
        else:
            setattr(module, attribute, nn.Parameter(weight, requires_grad=False))
    model.rotary_emb = qwen.Qwen3_5TextRotaryEmbedding(checkpoint.config).to(device)
    return model
