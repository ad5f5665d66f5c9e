"""Walsh–Hadamard patterns and their orders."""

from functools import partial
from typing import Any, Literal, get_args

import keras
import numpy as np
import scipy.linalg

from cskeras.sampling.structured import StructuredSampling, TransformMatrix, select_index_pairs
from cskeras.sampling.transforms import SeparableTransform
from cskeras.types import Array, Config

Order = Literal["sequency", "cake-cutting", "natural", "walsh", "raster", "square"]

ORDERS: tuple[Order, ...] = get_args(Order)
BLOCK_SIZES = (8, 16, 32, 64, 128, 256)


@keras.saving.register_keras_serializable("cskeras")
class HadamardSampling(StructuredSampling):
    """Two-dimensional Walsh–Hadamard patterns of ±1. See `BlockSampling.hadamard`.

    Attributes:
        sequencies: (m, 2), each pattern's sign changes down and across.
        order: The order's name, or None if it was given as an array.
    """

    def __init__(
        self,
        ratio: float | None,
        block_size: int = 32,
        order: Order | Array = "sequency",
        **kwargs: Any,
    ) -> None:
        if block_size not in BLOCK_SIZES:
            raise ValueError(f"A Hadamard block's side is one of {BLOCK_SIZES}; got {block_size}.")
        name = order if isinstance(order, str) else None
        sequencies = compute_sequencies(block_size, name) if name is not None else order
        sequencies = select_index_pairs("order", sequencies, ratio, block_size)
        if (is_outside := (sequencies < 0) | (sequencies >= block_size)).any():
            raise ValueError(
                f"With block_size={block_size}, the sequencies in order must be 0 to "
                f"{block_size - 1}; got {sequencies[is_outside][0]}."
            )
        rows = build_walsh_matrix(block_size)
        matrix = TransformMatrix(
            partial(SeparableTransform, rows / np.sqrt(block_size)),
            sequencies @ (block_size, 1),
            np.full(len(sequencies), block_size),
        )
        super().__init__(matrix, ratio if name else None, **kwargs)
        self.order, self.sequencies, self._rows = name, sequencies, rows

    def patterns(self, indices: Array | None = None) -> Array:
        vertical, horizontal = (self.sequencies if indices is None else self.sequencies[indices]).T
        return self._rows[vertical, :, None] * self._rows[horizontal, None]

    def _select_patterns(self, indices: Array) -> "HadamardSampling":
        return HadamardSampling(None, self.block_size, self.sequencies[indices])

    def _identity(self) -> str:
        return f"hadamard {self.count}x{self.block_size}x{self.block_size} {self.order or 'array'}"

    def _get_defining_arrays(self) -> list[Array]:
        return [] if self.order else [self.sequencies]

    def get_config(self) -> Config:
        return super().get_config() | {
            "ratio": self.ratio if self.order else None,
            "block_size": self.block_size,
            "order": self.order or self.sequencies.tolist(),
        }


def build_walsh_matrix(side: int) -> Array:
    """Return the Hadamard matrix whose row k changes sign k times."""
    rows = scipy.linalg.hadamard(side, "float32")
    return rows[np.argsort(np.count_nonzero(np.diff(rows), axis=1))]


def compute_sequencies(side: int, order: str) -> Array:
    """Return the (row sequency, column sequency) of all patterns in `order`, (side², 2)."""
    if order not in ORDERS:
        raise ValueError(
            f"order must be one of {ORDERS}, or an (m, 2) array of sequencies; got {order!r}."
        )
    v, u = sequencies = np.indices((side, side)).reshape(2, -1)
    # Walsh row k is the row of Sylvester's matrix at the bit-reversed Gray code of k.
    bits = np.arange(side.bit_length() - 1)
    natural_v, natural_u = ((sequencies ^ sequencies >> 1)[..., None] >> bits & 1) @ 2 ** bits[::-1]
    keys = {
        "sequency": v + u,
        "cake-cutting": (v + 1) * (u + 1),
        "natural": side * natural_v + natural_u,
        # The sign changes of the flattened pattern: u in each row, and those between rows.
        "walsh": side * u + np.where(u % 2, side - 1 - v, v),
        "raster": side * v + u,
        "square": np.maximum(v, u),
    }
    return sequencies.T[np.argsort(keys[order], stable=True)]
