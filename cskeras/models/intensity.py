"""Intensity normalization from the measurements alone, for any linear sampling.

For y = Φx and x = offset + scale·x′, the measurements of x′ are (y − Φ·offset) / scale. A decoder
that decodes those and returns offset + scale·x′ is equivariant to brightness and contrast.
"""

import numpy as np

from cskeras.backend import get_array_namespace
from cskeras.types import Tensor

# Keeps the offset bounded when the patterns barely respond to a constant image.
MIN_RESPONSE_ENERGY = 1e-3
MIN_VARIANCE = 1e-14  # a constant image has no contrast to divide by


def normalize_measurements(
    values: Tensor, channel_responses: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Remove each channel's least-squares offset from `values`, and scale them to unit RMS.

    Both inputs are arrays, or both are tensors. Whiten both with the same matrix to obtain the
    generalized least-squares offset and the maximum-likelihood scale.

    Args:
        values: Measurements (N, ..., m).
        channel_responses: (C, m). Row c is the measurements of the image that is 1 in channel c
            and 0 in the others.

    Returns:
        `normalized` (N, ..., m), `offset` (N, ..., C) and `scale` (N, ..., 1), such that
        `values = scale * normalized + offset @ channel_responses`.
    """
    xp = get_array_namespace(values)
    channel_count = channel_responses.shape[0]
    colors = xp.add(0 * channel_responses[:, :1], np.eye(channel_count, dtype="float32"))
    offset = 0.0
    # Gram–Schmidt elimination, because ONNX has no linear solver.
    for channel in range(channel_count):
        response, color = channel_responses[channel], colors[channel]
        dual = response / xp.maximum(xp.sum(response * response), MIN_RESPONSE_ENERGY)
        coefficient = xp.sum(values * dual, axis=-1, keepdims=True)
        values, offset = values - coefficient * response, offset + coefficient * color
        overlaps = xp.sum(channel_responses * dual, axis=1, keepdims=True)
        channel_responses = channel_responses - overlaps * response
        colors = colors - overlaps * color
    scale = xp.sqrt(xp.mean(values * values, axis=-1, keepdims=True) + MIN_VARIANCE)
    return values / scale, offset, scale
