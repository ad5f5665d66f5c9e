"""The linear minimum mean squared error (LMMSE) estimate of whole planes."""

from cskeras.backend import get_array_namespace
from cskeras.estimation.operators import OrthonormalOperator
from cskeras.estimation.prior import MEAN, compute_power_spectrum
from cskeras.sampling.dct import DCT2D
from cskeras.types import Tensor

MIN_VARIANCE = 1e-11  # the rounding error of float32 measurements
NOISY_VARIANCE = 1e-2


def solve_lmmse(operator: OrthonormalOperator, coefficients: Tensor, variance: Tensor) -> Tensor:
    """Return the planes μ + CV (VᵀCV + N)⁻¹ (z − Vᵀμ), (N, H, W), as arrays or tensors.

    The prior C spans the whole plane, so there are no blocking artifacts. Conjugate gradients
    solve the system, preconditioned by its solution for each block alone.

    Args:
        operator: Vᵀ.
        coefficients: z, (N, rows, columns, rank).
        variance: The noise variance in pixel units, (N, 1, 1, 1).
    """
    xp = get_array_namespace(coefficients)
    variance = variance + MIN_VARIANCE
    noise_variances = xp.multiply(variance, operator.noise_gains)
    precondition = operator.make_preconditioner(variance)
    planes = MEAN + 0 * operator.adjoint(coefficients)
    size = xp.shape(planes)[1:]
    dct, spectrum = DCT2D(size, xp), compute_power_spectrum(size, operator.block_size, xp)

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return xp.sum(first * second, axis=(1, 2, 3), keepdims=True) + 1e-20

    residual = coefficients - operator.measure(planes)
    direction, previous_rho = 0, 1
    for _ in range(operator.iterations):
        preconditioned_residual = precondition(residual)
        rho = dot(preconditioned_residual, residual)
        direction = preconditioned_residual + rho / previous_rho * direction
        update = dct.inverse(spectrum * dct.forward(operator.adjoint(direction)))
        response = operator.measure(update) + noise_variances * direction
        step_size, previous_rho = rho / dot(direction, response), rho
        planes += step_size[..., 0] * update
        residual = residual - step_size * response
    # The remaining residual is mostly low frequencies, which converge last and are most visible.
    residual = operator.remove_missing(residual)
    return planes + operator.adjoint(residual / (1 + noise_variances / NOISY_VARIANCE))
