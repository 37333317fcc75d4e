"""Kev's pointer head: each option's hidden state is scored against the question's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from jevact_engines.kev.runtime import Floats

# An infinite one would answer every question with an even split, which blocks nothing.
Temperature = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Head:
    """Kev's last layer, which turns a question's hidden states into a probability for each option."""

    tensors: Mapping[str, Floats]
    temperature: float

    def require_width(self, hidden_size: int) -> None:
        width = len(self.tensors.get("q.bias", ()))
        expected = {f"{side}.weight": (width, hidden_size) for side in "qk"} | {
            f"{side}.bias": (width,) for side in "qk"
        }
        if {name: tensor.shape for name, tensor in self.tensors.items()} != expected:
            raise ValueError(f"the head is not q and k, each a weight and a bias, over {hidden_size} inputs")

    def probabilities(self, hidden: Floats) -> tuple[float, ...]:
        """`hidden` holds a line for each option, then the question's."""
        query = self._project("q", hidden[-1])
        scores = (self._project("k", hidden[:-1]) * query).sum(-1, dtype=np.float64)
        weights = np.exp((scores - scores.max()) / np.sqrt(len(query)) / self.temperature)
        return tuple((weights / weights.sum()).tolist())

    def _project(self, side: str, hidden: Floats) -> Floats:
        # A matrix product would wake numpy's own threads, which then spin against the runtime's.
        product: Floats = np.einsum("...h,dh->...d", hidden, self.tensors[f"{side}.weight"])
        return product + self.tensors[f"{side}.bias"]
