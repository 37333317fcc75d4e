"""T5's logits for one answer token, without the work that pays off only when a model goes on to write many.

The arithmetic is that of transformers in another order, so the numbers agree to float32's rounding.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_READ_DIRECTLY = ("lm_head", "EncDecAttention.k", "EncDecAttention.v")


def applies(network: Any) -> bool:
    """Whether it is a T5 in float32 on a CPU. Any other network is left to transformers."""
    return bool(network.config.model_type == "t5" and network.device.type == "cpu" and network.dtype == torch.float32)


def packable_weights(network: Any) -> set[str]:
    """The names of the weights that `next_logits` uses only by calling their linear layer, so in any layout."""
    layers = (name for name, module in network.named_modules() if isinstance(module, torch.nn.Linear))
    return {f"{name}.weight" for name in layers if not name.endswith(_READ_DIRECTLY)}


def next_logits(network: Any, prompt: Sequence[int], answer: Sequence[int], candidates: Sequence[int]) -> Tensor:
    """The logit of each candidate for the token after `answer`, which opens with the decoder's start token."""
    last = _decode(network.decoder, answer, _encode(network.encoder, prompt))[-1]
    if network.config.scale_decoder_outputs:
        last = last * network.config.d_model**-0.5
    logits: Tensor = network.lm_head.weight[list(candidates)] @ last
    return logits


def _encode(encoder: Any, tokens: Sequence[int]) -> Tensor:
    hidden, bias = encoder.embed_tokens(torch.tensor(tokens)), _position_bias(encoder, len(tokens))
    for block in encoder.block:
        attend, feed_forward = block.layer
        hidden += _self_attention(attend.SelfAttention, attend.layer_norm(hidden), bias)
        hidden = feed_forward(hidden)
    encoded: Tensor = encoder.final_layer_norm(hidden)
    return encoded


def _decode(decoder: Any, tokens: Sequence[int], encoded: Tensor) -> Tensor:
    hidden, bias = decoder.embed_tokens(torch.tensor(tokens)), _position_bias(decoder, len(tokens))
    bias += torch.full_like(bias, -torch.inf).triu(1)
    for block in decoder.block:
        attend, consult, feed_forward = block.layer
        hidden += _self_attention(attend.SelfAttention, attend.layer_norm(hidden), bias)
        hidden += _cross_attention(consult.EncDecAttention, consult.layer_norm(hidden), encoded)
        hidden = feed_forward(hidden)
    decoded: Tensor = decoder.final_layer_norm(hidden)
    return decoded


def _position_bias(stack: Any, length: int) -> Tensor:
    """All layers share the first one's. It is laid out once here, or each layer's attention would copy it."""
    bias: Tensor = stack.block[0].layer[0].SelfAttention.compute_bias(length, length)
    return bias.contiguous()


def _self_attention(attention: Any, hidden: Tensor, bias: Tensor) -> Tensor:
    # A token that stands alone attends to itself, whatever its query and key are.
    mixed = attention.v(hidden)
    if len(hidden) > 1:
        queries, keys, values = (
            _by_head(attention, x)[None] for x in (attention.q(hidden), attention.k(hidden), mixed)
        )
        mixed = _joined(scaled_dot_product_attention(queries, keys, values, bias, scale=1.0)[0])
    output: Tensor = attention.o(mixed)
    return output


def _cross_attention(attention: Any, hidden: Tensor, encoded: Tensor) -> Tensor:
    """The key and value weights are applied on the side of the answer's one or two tokens, not the prompt's hundreds.

    For each head, q(EKᵀ)ᵀ = (qK)Eᵀ gives the scores, and p(EVᵀ) = (pE)Vᵀ the output.
    """
    to_keys, to_values = (x.weight.unflatten(0, (attention.n_heads, -1)) for x in (attention.k, attention.v))
    scores = _by_head(attention, attention.q(hidden)) @ to_keys @ encoded.T
    output: Tensor = attention.o(_joined(scores.softmax(-1) @ encoded @ to_values.mT))
    return output


def _by_head(attention: Any, tokens: Tensor) -> Tensor:
    return tokens.view(len(tokens), attention.n_heads, -1).transpose(0, 1)


def _joined(heads: Tensor) -> Tensor:
    return heads.transpose(0, 1).flatten(1)
