"""fp32 matrix products on the CPU through oneDNN, with the operators that torch's own compiler uses.

By default they go to MKL, which repacks the weights on each call and runs at half the speed on AMD processors.
"""

import torch
from torch import Tensor, nn

from jevact_engines.kev.runtime import CPU_PASS_TOKENS


def applies(device: torch.device, dtype: torch.dtype) -> bool:
    available: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return device.type == "cpu" and dtype == torch.float32 and available


class PackedLinear(nn.Module):
    """A linear layer whose weights are laid out for oneDNN's CPU kernels."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, CPU_PASS_TOKENS)

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight)


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """One query head at a time, so that its scores stay in the processor's cache."""
    outputs = []
    for group, key, value in zip(queries * queries.shape[-1] ** -0.5, keys, values.mT, strict=True):
        for query in group:
            scores = linear(query, key)
            scores[:, -mask.shape[1] :] += mask
            outputs.append(linear(scores.softmax(-1), value))
    return torch.stack(outputs).view_as(queries)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return product
