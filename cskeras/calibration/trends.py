"""Estimation of a sensor's offset and a source's drift from the measurements of a scene.

The model is y = g(t)·Φx + b, where t is the pattern index and g a polynomial with a mean of 1.
Each block follows the image prior, with its own brightness and contrast. The offset b and the
coefficients of g are fitted by iteratively reweighted generalized least squares.
"""

import numpy as np
from numpy.polynomial.legendre import legvander

from cskeras.estimation.linear import get_operator
from cskeras.sampling import GridSampling
from cskeras.types import Array

MAX_SAMPLE_COUNT = 1 << 16
MAX_DEGREE, PATTERNS_PER_DEGREE = 6, 24
DRIFT_PRIOR = 0.05  # the standard deviation of the linear term; term k has 1/k² of it
NOISE_VARIANCES = np.geomspace(1e-6, 10, 15)  # candidates, relative to a block's contrast
ITERATION_COUNT = 5
MAX_BRIGHTNESS_ERROR = 0.1  # that the offset's standard error may cause, relative to the image


def estimate_trends(
    sampling: GridSampling, values: Array, fit_offset: bool, fit_drift: bool
) -> tuple[float, Array]:
    """Estimate the offset b and the drift g.

    Args:
        sampling: Gray block patterns.
        values: (rows, cols, m) in any units; NaN is left out.
        fit_offset: Whether to fit b, which is otherwise 0.
        fit_drift: Whether to fit g, which is otherwise 1.

    Returns:
        b, and g as (m,).

    Raises:
        ValueError: If the patterns can't distinguish an offset from the scene's brightness.
    """
    blocks = values.reshape(-1, sampling.count)
    is_finite = np.isfinite(blocks)
    mask = is_finite[is_finite.sum(axis=1).argmax()]
    blocks = blocks[is_finite[:, mask].all(axis=1)][:, mask]
    blocks = blocks[:: 1 + blocks.size // MAX_SAMPLE_COUNT]
    degree = fit_drift * min(MAX_DEGREE, 1 + len(mask) // PATTERNS_PER_DEGREE)
    basis = legvander(np.linspace(-1, 1, len(mask)), degree).T[1:]
    sampling = sampling if mask.all() else sampling.select_patterns(mask)
    operator = get_operator(sampling)
    white = sampling.measure(np.ones((*sampling.block_shape, 1), "float32")).ravel()
    if fit_offset and np.ptp(white) <= 1e-4 * abs(white).max() > 0:
        raise _make_offset_error()

    def transform(vectors: Array) -> Array:
        return operator.to_eigenbasis(operator.compute_coefficients(vectors[None, None]))[0, 0]

    regressors = transform(np.vstack([white, np.ones(len(white)), basis[:, mask] * white]))
    precisions = np.r_[0, (np.arange(1, degree + 1) ** 2 / DRIFT_PRIOR) ** 2]
    active = slice(1 - fit_offset, None)
    parameters = np.zeros(1 + degree)  # b, then the coefficients of g
    for _ in range(ITERATION_COUNT):
        corrected = (blocks - parameters[0]) / (1 + parameters[1:] @ basis[:, mask])
        rows = np.vstack([regressors, transform(corrected)])
        fits = (_whiten(rows, operator.prior_variances + v, 2 + degree) for v in NOISE_VARIANCES)
        _, brightness, residuals, contrasts = min(fits, key=lambda fit: fit[0])
        design, residuals = residuals[1 : 2 + degree], residuals[2 + degree :]
        scales = np.column_stack([np.ones(len(blocks)), *[brightness[2 + degree :]] * degree])
        weighted = scales / contrasts[:, None]
        hessian = (design @ design.T) * (weighted.T @ scales) + np.diag(precisions)
        gradient = (weighted * (residuals @ design.T)).sum(axis=0) - precisions * parameters
        covariance = np.linalg.inv(hessian[active, active])
        parameters[active] += covariance @ gradient[active]

    if fit_offset:
        block_brightness = brightness[2 + degree :, None]
        texture = operator.compute_coefficients((corrected - block_brightness * white)[None, None])
        mean_square = np.mean(block_brightness**2) + np.mean(texture**2)
        if covariance[0, 0] * brightness[1] ** 2 > MAX_BRIGHTNESS_ERROR**2 * mean_square > 0:
            raise _make_offset_error()
    return float(parameters[0]), 1 + parameters[1:] @ basis


def _whiten(rows: Array, variances: Array, first_block: int) -> tuple[float, Array, Array, Array]:
    """Whiten `rows`, and regress out the first one, which is the response to a white block.

    Returns:
        The negative log-likelihood of the rows from `first_block` on, each row's brightness and
        residual, and the variance of each block's residual.
    """
    rows = rows / np.sqrt(variances)
    brightness = rows @ rows[0] / (rows[0] @ rows[0] + 1e-30)
    residuals = rows - brightness[:, None] * rows[0]
    contrasts = np.mean(residuals[first_block:] ** 2, axis=1)
    contrasts += 1e-3 * contrasts.mean() + 1e-30  # a blank block must not get all the weight
    return np.log(contrasts).mean() + np.log(variances).mean(), brightness, residuals, contrasts


def _make_offset_error() -> ValueError:
    return ValueError(
        "These patterns can't determine an offset: it has nearly the same effect as a brighter "
        "scene. Measure it with the source off, and give that number as offset= or --offset."
    )
