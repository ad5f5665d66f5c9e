"""Signed patterns that a device displays as groups of non-negative frames."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import scipy.ndimage
from numpy.polynomial.legendre import legvander

from cskeras.types import Array

Differential = Literal["interleaved", "split"]

MAX_PHASE_STEPS = 64
MIN_GROUP_COUNT = 16  # below this, the sums say too little about noise and drift
MAX_SAMPLE_COUNT = 1 << 17
OUTLIER_SIGMAS = 5
# Split pairs observe g(t) + g(t + T/2), which determines only a low-order polynomial g.
MAX_DEGREE, MAX_SPLIT_DEGREE = 10, 2
MIN_SUM_SIGMAS, MAX_DRIFT = 10, 0.5  # beyond these, the sums follow a baseline and not the source


@dataclass(frozen=True)
class FrameGrouping:
    """The linear map from the raw measurements of frames to the measurements of patterns.

    Attributes:
        differential: Each pattern p has two frames whose difference is p. They are adjacent
            ("interleaved"), or all positive frames precede all negative ones ("split").
        phase_steps: N, if each frequency has the frames (1 + cos(θ + 2πk/N))/2 for k from 0.
    """

    differential: Differential | None = None
    phase_steps: int | None = None

    def __post_init__(self) -> None:
        if self.differential not in (None, *get_args(Differential)):
            raise ValueError(
                f"differential must be one of {get_args(Differential)}; got {self.differential!r}."
            )
        if self.phase_steps not in (None, *range(3, MAX_PHASE_STEPS + 1)):
            raise ValueError(f"phase_steps must be 3 to {MAX_PHASE_STEPS}; got {self.phase_steps}.")
        if self.differential and self.phase_steps:
            raise ValueError("Give either differential or phase_steps; got both.")

    @property
    def weights(self) -> Array:
        """The matrix (frames in a group, patterns in a group)."""
        if self.phase_steps:
            phases = 2 * np.pi * np.arange(self.phase_steps) / self.phase_steps
            return np.column_stack([np.cos(phases), -np.sin(phases)]) * 4 / self.phase_steps
        return np.array([[1.0], [-1.0]] if self.differential else [[1.0]])

    @property
    def noise_gain(self) -> float:
        """The noise of a pattern's measurement, relative to that of a frame's."""
        return float(np.linalg.norm(self.weights[:, 0]))

    def count_frames(self, pattern_count: int) -> int:
        """Return the number of frames that display `pattern_count` patterns."""
        return pattern_count * len(self.weights) // self.weights.shape[1]

    def count_patterns(self, frame_count: int) -> int:
        """Return the number of patterns that `frame_count` frames display, or 0 if none fits."""
        group_count, remainder = divmod(frame_count, len(self.weights))
        return 0 if remainder else group_count * self.weights.shape[1]

    def get_indices(self, frame_count: int) -> Array:
        """Return the frame indices of each group, (groups, frames in a group)."""
        order: Literal["C", "F"] = "F" if self.differential == "split" else "C"
        return np.arange(frame_count).reshape(-1, len(self.weights), order=order)

    def combine(self, values: Array) -> Array:
        """Convert the measurements of frames to those of patterns, along the last axis."""
        groups = values[..., self.get_indices(values.shape[-1])]
        return (groups @ self.weights).reshape(*values.shape[:-1], -1)

    def estimate_noise(self, values: Array) -> float | None:
        """Return the noise of each of `values` (..., frames), if each group sums to a constant."""
        sums = values[..., self.get_indices(values.shape[-1])].sum(axis=-1)
        steps = np.diff(sums).ravel()  # differences, so that drift doesn't count
        if len(steps := steps[np.isfinite(steps)]) < MIN_GROUP_COUNT:
            return None
        # Sigma clipping: a median would be 0 for low integer counts.
        for _ in range(10):
            deviation = np.sqrt(np.mean(steps**2))
            steps = steps[abs(steps) <= OUTLIER_SIGMAS * deviation]
        return float(deviation / np.sqrt(2 * len(self.weights)))

    def estimate_drift(self, values: Array) -> Array | None:
        """Return the source's relative power g for each frame, or None if the sums don't give it.

        1/g is the polynomial that makes each block's sums of `values`/g most nearly constant. The
        Bayesian information criterion selects its degree.
        """
        blocks = values.reshape(-1, values.shape[-1])
        blocks = blocks[:: 1 + blocks.size // MAX_SAMPLE_COUNT]
        if (noise := self.estimate_noise(blocks)) is None:
            return None
        indices = self.get_indices(blocks.shape[-1])
        groups, sum_noise = np.nan_to_num(blocks[:, indices]), noise * len(self.weights) ** 0.5
        sums, is_finite = groups.sum(axis=-1), np.isfinite(blocks[:, indices]).all(axis=-1)
        deviations = abs(sums - scipy.ndimage.median_filter(sums, 9, axes=1))
        is_inlier = is_finite & (deviations <= OUTLIER_SIGMAS * sum_noise)
        if not is_inlier.any() or abs(sums[is_inlier]).mean() <= MIN_SUM_SIGMAS * sum_noise:
            return None

        max_degree = MAX_SPLIT_DEGREE if self.differential == "split" else MAX_DEGREE
        basis = legvander(np.linspace(-1, 1, indices.size), min(max_degree, len(indices) // 8))
        terms = np.einsum("bgk,gkd->bgd", groups, basis[indices]) * is_inlier[..., None]
        means = terms.sum(axis=1) / is_inlier.sum(axis=1, keepdims=True).clip(1)
        terms = (terms - means[:, None])[is_inlier]
        min_variance = (1e-7 * abs(sums).max()) ** 2  # float32 rounding

        def fit_polynomial(degree: int) -> tuple[float, Array]:
            solution = np.linalg.lstsq(terms[:, 1 : degree + 1], -terms[:, 0])[0]
            coefficients = np.r_[1, solution]
            variance = np.mean((terms[:, : degree + 1] @ coefficients) ** 2) + min_variance
            criterion = len(terms) * np.log(variance) + degree * np.log(len(terms))
            return criterion, basis[:, : degree + 1] @ coefficients

        _, correction = min(map(fit_polynomial, range(basis.shape[1])), key=lambda fit: fit[0])
        return 1 / correction if np.ptp(correction) < MAX_DRIFT else None
