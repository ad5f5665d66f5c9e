"""Classical decoders for any sampling, with a model's `measure` and `reconstruct`."""

from typing import Any

from cskeras.estimation.linear import compute_linear_estimate
from cskeras.models import CSModel
from cskeras.sampling import Sampling
from cskeras.sampling.grid import check_noise
from cskeras.types import Array, Size, Tensor


class _Baseline(CSModel):
    def __init__(self, sampling: Sampling, **kwargs: Any) -> None:
        if not isinstance(sampling, Sampling):
            raise ValueError(
                "`sampling` must be a sampling, such as model.sampling or "
                f"BlockSampling.gaussian(0.1); got {type(sampling).__name__}."
            )
        super().__init__(sampling, **kwargs)

    def decode(self, values: Tensor, training: bool = False) -> Tensor:
        raise NotImplementedError("A baseline has no network. Use `measure` and `reconstruct`.")


class Linear(_Baseline):
    """The linear estimate: LMMSE under an image prior for block patterns, otherwise Φ⁺y.

    For gray block patterns, `reconstruct` takes `noise`, the standard deviation of each value.

    Args:
        sampling: The operator that takes the measurements.

    Raises:
        ValueError: If `sampling` is not a sampling.

    Example:
        >>> linear = Linear(cskeras.BlockSampling.gaussian(0.25, block_size=8))
        >>> linear.reconstruct(linear.measure(np.eye(16))).shape
        (16, 16)
    """

    supports_missing_measurements = True

    def __init__(self, sampling: Sampling, **kwargs: Any) -> None:
        super().__init__(sampling, **kwargs)
        self.reconstruct_options = sampling.linear_estimate_options

    def restore(self, values: Array, size: Size, noise: float | None = 0) -> Array:
        return compute_linear_estimate(self.sampling, values, size, noise)


class TotalVariation(_Baseline):
    """Minimizes isotropic total variation subject to the measurements (Chambolle and Pock, 2011).

    For a linear sampling, `reconstruct` takes `noise`, the standard deviation of each value, and
    then allows a residual of that size.

    Args:
        sampling: The operator that takes the measurements.
        iterations: Steps of the solver, which starts at the linear estimate.

    Raises:
        ValueError: If `sampling` is not a sampling, or `iterations` is not positive.

    Example:
        >>> tv = TotalVariation(cskeras.BlockSampling.gaussian(0.25, block_size=8))
        >>> tv.reconstruct(tv.measure(np.eye(16))).shape
        (16, 16)
    """

    reconstruct_options = ("noise",)

    def __init__(self, sampling: Sampling, iterations: int = 60, **kwargs: Any) -> None:
        if iterations < 1:
            raise ValueError(f"`iterations` must be positive; got {iterations}.")
        super().__init__(sampling, **kwargs)
        self.iterations = iterations

    def restore(self, values: Array, size: Size, noise: float = 0) -> Array:
        # On first use, because PyLops takes seconds to import.
        from cskeras.estimation.total_variation import minimize_total_variation

        check_noise(noise)
        if noise and not self.sampling.linear:
            raise ValueError(f"With a nonlinear sampling, `noise` must be 0; got {noise}.")
        return minimize_total_variation(self.sampling, values, size, noise, self.iterations)
