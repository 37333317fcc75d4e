"""Rows laid end to end, so that the matrix products of a pass see no padding and the rows share one past."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from jevact_engines.kev.runtime import Row

_Indices = NDArray[np.int64]


class Packing(TypedDict):
    """The inputs of a pass. Only the DeltaNet recurrence, a small part of the work, needs a padded [row, step] grid."""

    tokens: _Indices
    positions: _Indices
    visible: NDArray[np.bool_]
    """[token, token]: which of the new tokens each may attend to. Each sees all of the past."""
    read: _Indices
    grid: _Indices
    """[row, step]: the token at each place. A short row repeats its last, which no earlier step can see."""
    ungrid: _Indices
    """Each token's place in the flattened grid."""
    taps: _Indices
    """[tap, row, step]: the convolution's inputs, as indices into the carried inputs followed by the new ones."""


def pack(rows: Sequence[Row], start: int, carried: int) -> Packing:
    """`start` is the length of the past, and `carried` the number of inputs that the convolution keeps from it."""
    lengths = np.array([len(row.tokens) for row in rows])
    firsts = np.cumsum(lengths) - lengths
    row_of = np.repeat(np.arange(len(rows)), lengths)
    step_of = np.arange(lengths.sum()) - firsts[row_of]
    steps = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    tapped = steps + np.arange(carried + 1)[:, None, None]
    return Packing(
        tokens=np.concatenate([row.tokens for row in rows], dtype=np.int64),
        positions=start + step_of,
        visible=(row_of[:, None] == row_of) & (step_of[:, None] >= step_of),
        read=np.concatenate([first + np.array(row.read) for first, row in zip(firsts, rows, strict=True)]),
        grid=firsts[:, None] + steps,
        ungrid=row_of * lengths.max() + step_of,
        taps=np.where(tapped < carried, tapped, tapped + firsts[:, None]),
    )
