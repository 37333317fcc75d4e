"""The gated delta rule for the CPU, with the signature of flash-linear-attention's kernel.

transformers' fallback pads every row to whole chunks and makes some twenty passes over all of them.
This one finishes each chunk while it is in the processor's cache.
"""

import math

import torch
from torch import Tensor

_CHUNK = 32
_EPSILON = 1e-6


def gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None,
    output_final_state: bool,
) -> tuple[Tensor, Tensor | None]:
    """Tensors are [row, step, head, ...], and `g` is the decay's logarithm. Queries and keys are normalised here."""
    rows, steps, heads, width = key.shape
    state = g.new_zeros(rows, heads, width, value.shape[-1]) if initial_state is None else initial_state
    # A question that fits one long chunk needs no update of the state at all.
    count = 1 if steps <= 2 * _CHUNK else math.ceil(steps / _CHUNK)
    chunks = zip(
        *(tensor.transpose(1, 2).tensor_split(count, 2) for tensor in (query, key, value, g, beta)), strict=True
    )
    outputs = []
    for number, (q, k, v, log_decay, rate) in enumerate(chunks, 1):
        probes = torch.cat([q, k], 2).float()
        probes *= (torch.linalg.vector_norm(probes, dim=-1, keepdim=True).square_() + _EPSILON).rsqrt_()
        keys = probes[:, :, q.shape[2] :]
        since_start = log_decay.cumsum(-1)[..., None]
        between = (since_start - since_start.mT).tril_().exp_().tril_()
        # What each query and key finds among the chunk's earlier keys, and in the state from before the chunk.
        query_overlap, key_overlap = _halves(probes @ keys.mT, between)
        query_recall, key_recall = _halves(probes @ state, since_start.exp())
        # Each step writes what the state failed to predict, and that depends on the writes before it.
        rate = rate[..., None]
        writes = (_unit_inverse(key_overlap * rate) * rate.mT) @ (v - key_recall)
        outputs.append((query_overlap @ writes).add_(query_recall).mul_(width**-0.5).transpose(1, 2))
        if number < count or output_final_state:
            total = since_start[:, :, -1:]
            state = ((keys * (total - since_start).exp()).mT @ writes).addcmul_(state, total.exp())
    return torch.cat(outputs, 1).to(value.dtype), state if output_final_state else None


def _halves(found: Tensor, decay: Tensor) -> tuple[Tensor, ...]:
    """What the queries found and what the keys did, each decayed."""
    return torch.unflatten(found, 2, (2, -1)).mul_(decay[:, :, None]).unbind(2)


def _unit_inverse(matrices: Tensor) -> Tensor:
    """The inverse of the identity plus what lies below the diagonal, built from diagonal blocks that double in size.

    `solve_triangular` makes the threads meet once for each small matrix, which takes seconds on a busy machine.
    """
    places = torch.arange(matrices.shape[-1])
    # The highest bit in which two places differ says at which doubling their blocks join.
    apart = (places[:, None] ^ places).tril()
    inverse = torch.eye(len(places)) - matrices * (apart == 1)
    for level in range(1, (len(places) - 1).bit_length()):
        inverse -= inverse @ (matrices * (apart >> level == 1)) @ inverse
    return inverse
