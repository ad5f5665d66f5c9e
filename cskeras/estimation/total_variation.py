"""Total-variation reconstruction, by PyProximal's Chambolle–Pock solver."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
import pylops
import pyproximal
from pyproximal.optimization.primaldual import PrimalDual

from cskeras.estimation.linear import compute_linear_estimate, get_operator, is_gray_block_sampling
from cskeras.sampling import GridSampling, NonlinearBlockSampling, Sampling
from cskeras.types import Array, Size

PRIMAL_STEP_SIZE = 0.02
GRADIENT_NORM_SQUARED = 8  # bounds the product of the primal and dual step sizes
NOISE_PROBE_COUNT = 16


def minimize_total_variation(
    sampling: Sampling, values: Array, size: Size, noise: float, iterations: int
) -> Array:
    """Minimize ‖∇x‖₂,₁ subject to ‖Φ⁺(y − Φx)‖ ≤ noise·‖Φ⁺‖_F, from the linear estimate.

    Args:
        sampling: The operator Φ.
        values: The measurements y of one image.
        size: The image's (H, W, C). The norm at each pixel is over both axes and all channels.
        noise: The standard deviation of each value's noise.
        iterations: Steps of the solver.

    Returns:
        The image x, of shape `size`.
    """
    linearize = (
        sampling.invert_activation if isinstance(sampling, NonlinearBlockSampling) else np.asarray
    )
    shape = (size[2], *size[:2])  # channels first, as `L21` groups them

    def compute_correction(x: Array) -> Array:
        image = np.ascontiguousarray(np.moveaxis(x.reshape(shape), 0, 2), "float32")
        residual = linearize(values) - linearize(sampling.measure(image))
        return np.moveaxis(sampling.pseudo_inverse(residual, size), 2, 0).ravel()

    radius = noise and noise * _compute_inverse_norm(sampling, values.shape, size)
    initial = compute_linear_estimate(
        sampling, values, size, noise * is_gray_block_sampling(sampling)
    )
    derivatives = [
        pylops.FirstDerivative(shape, axis, kind="forward", dtype="float32") for axis in (1, 2)
    ]
    solution = PrimalDual(
        _DataConstraint(compute_correction, radius),
        pyproximal.L21(2 * size[2]),
        pylops.VStack(derivatives),
        np.moveaxis(initial, 2, 0).ravel(),
        PRIMAL_STEP_SIZE,
        1 / (GRADIENT_NORM_SQUARED * PRIMAL_STEP_SIZE),
        niter=iterations,
    )
    return np.moveaxis(solution.reshape(shape), 0, 2).astype("float32", order="C")


class _DataConstraint(pyproximal.ProxOperator):
    """The indicator of the images whose correction Φ⁺(y − Φx) has a norm of at most `radius`."""

    def __init__(self, compute_correction: Callable[[Array], Array], radius: float) -> None:
        super().__init__()
        self.compute_correction, self.radius = compute_correction, radius

    def __call__(self, x: Array) -> float:
        return 0  # every iterate is feasible

    def prox(self, x: Array, tau: float) -> Array:
        correction = self.compute_correction(x)
        return x + max(0, 1 - self.radius / (np.linalg.norm(correction) + 1e-12)) * correction


def _compute_inverse_norm(sampling: Sampling, values_shape: Size, size: Size) -> float:
    """Return ‖Φ⁺‖_F, the expected norm of unit noise after the pseudo-inverse."""
    if is_gray_block_sampling(sampling):
        operator = get_operator(cast(GridSampling, sampling))
        return math.sqrt(math.prod(values_shape[:2]) * operator.noise_gains.sum()) / operator.scale
    # Hutchinson's estimator, which is exact if Φ has orthogonal rows.
    rng = np.random.default_rng(0)
    probes = (rng.choice(np.array([-1, 1], "f4"), values_shape) for _ in range(NOISE_PROBE_COUNT))
    norms = [np.linalg.norm(sampling.pseudo_inverse(probe, size)) for probe in probes]
    return float(np.sqrt(np.mean(np.square(norms))))
