"""A loss and a metric for `compile`, each with one value per image."""

import keras
from keras import ops

from cskeras.types import Tensor

ERROR_FLOOR = 1e-8  # keeps the root's gradient and the logarithm finite on a perfect image


@keras.saving.register_keras_serializable("cskeras")
def root_mean_squared_error(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Compute each image's RMSE, whose mean weights easy images more than MSE does, like PSNR.

    Args:
        y_true: Target images (N, H, W, C).
        y_pred: Predicted images of the same shape.

    Returns:
        A tensor (N,).

    Example:
        >>> float(root_mean_squared_error(ops.zeros((1, 2, 2, 1)), ops.ones((1, 2, 2, 1)))[0])
        1.0
    """
    squares = ops.square(y_true - y_pred)
    return ops.sqrt(ops.mean(squares, axis=tuple(range(1, len(squares.shape)))) + ERROR_FLOOR)


@keras.saving.register_keras_serializable("cskeras")
def psnr(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Compute each image's PSNR; `keras.ops.psnr` would pool the batch.

    Args:
        y_true: Target images (N, H, W, C) in [0, 1].
        y_pred: Predicted images of the same shape, which are clipped to [0, 1].

    Returns:
        A tensor (N,) in dB.

    Example:
        >>> round(float(psnr(ops.zeros((1, 2, 2, 1)), ops.full((1, 2, 2, 1), 0.1))[0]))
        20
    """
    return -20 * ops.log10(root_mean_squared_error(y_true, ops.clip(y_pred, 0, 1)))
