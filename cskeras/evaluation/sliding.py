"""The CSformer paper's test protocol, which takes nearly four times the stated measurements."""

import numpy as np

from cskeras.inference.tiling import Tiling
from cskeras.models.csformer.model import PATCH, CSformer
from cskeras.types import Array

STRIDE = 8


def reconstruct_with_remeasurement(model: CSformer, image: Array) -> tuple[Array, float]:
    """Average patches `STRIDE` pixels apart, each measured again from the original.

    Args:
        model: A CSformer.
        image: Gray (H, W) in [0, 1].

    Returns:
        The reconstruction and the true ratio. A block that several patches share counts once.
    """
    padded = np.pad(image, [(0, max(PATCH - n, -n % STRIDE)) for n in image.shape], mode="edge")
    rows, cols = (length // STRIDE for length in padded.shape)
    # `Tiling` slides over a grid of vectors: here, the pixels of each STRIDE×STRIDE cell.
    cells = padded.reshape(rows, STRIDE, cols, STRIDE).swapaxes(1, 2).reshape(rows, cols, -1)

    def measure_and_decode(tiles: Array) -> Array:
        tiles = tiles.reshape(*tiles.shape[:3], STRIDE, STRIDE)
        patches = tiles.swapaxes(2, 3).reshape(-1, PATCH, PATCH, 1)
        return model.run_decoder(np.stack([model.sampling.measure(patch) for patch in patches]))

    tiling = Tiling(PATCH // STRIDE, 1, np.ones(PATCH), model.get_inference_config().batch_size)
    restored = tiling.decode(measure_and_decode, cells[None], 1)[
        0, : len(image), : image.shape[1], 0
    ]
    rows, cols = (_count_distinct_blocks(n, model.sampling.block_size) for n in padded.shape)
    return restored, rows * cols * model.sampling.count / image.size


def _count_distinct_blocks(length: int, block_size: int) -> int:
    starts = range(0, length - PATCH + 1, STRIDE)
    return len({start + offset for start in starts for offset in range(0, PATCH, block_size)})
