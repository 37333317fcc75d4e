"""What the judge needs from whatever runs Kev's backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tensors = Mapping[str, Any]
"""A runtime's own tensors, by name. Nothing changes one after it is made, so threads and snapshots share them."""

# Longer passes outgrow the memory that the allocator keeps at hand, and lose more to page faults than they gain.
CPU_PASS_TOKENS = 256
CUDA_PASS_TOKENS = 2048


@dataclass(frozen=True, slots=True)
class Row:
    """Tokens that continue a past, such as one question."""

    tokens: Sequence[int]
    read: Sequence[int]
    """The places in `tokens` whose hidden states are wanted: at least one, in order."""

    def preceded_by(self, tokens: Sequence[int]) -> "Row":
        return Row([*tokens, *self.tokens], [len(tokens) + place for place in self.read])


@dataclass(slots=True)
class Guess:
    """A pass that was read ahead. The snapshots after it share this, so that only one check counts it as used."""

    unused_tokens: int


@dataclass(frozen=True, slots=True)
class Past:
    """What the backbone keeps of the tokens that it has read."""

    length: int = 0
    segments: tuple[Tensors, ...] = ()
    """The attention layers' keys and values, a segment for each pass."""
    recurrent: Tensors = field(default_factory=dict)
    """The DeltaNet layers' state after the last token. It cannot be rewound, which is why snapshots are needed."""
    guesses: tuple[Guess, ...] = ()


@dataclass(frozen=True, slots=True)
class Pass:
    """What one run of the backbone gives."""

    hidden: Floats
    """One line for each place read, row after row."""
    segment: Tensors
    recurrent: Tensors
    """With `segment`, what continues the past. They mean nothing after a pass over several rows."""

    def after(self, past: Past, row: Row) -> Past:
        return Past(past.length + len(row.tokens), (*past.segments, self.segment), self.recurrent, past.guesses)


class Runtime(Protocol):
    """Runs Kev's backbone, on torch or on ONNX Runtime."""

    pass_tokens: int
    """How many tokens to read at once: enough to keep the device busy, few enough to bound its memory."""

    def run(self, past: Past, rows: Sequence[Row]) -> Pass:
        """Continue `past` with each row, which sees no other. Raises `MemoryError` or `JudgeError`."""
