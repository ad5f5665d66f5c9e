"""Random patterns and noise, for training a decoder that generalizes over both.

Every kind is a mask on a separable orthogonal transform, so one graph covers any block size and
ratio. That is exact for Hadamard, Fourier and cosine patterns. Random patterns are approximated by
a random transform of randomly signed pixels, which is equally incoherent.
"""

from functools import cache

import keras
import numpy as np
import scipy.fft
import scipy.linalg
from keras import ops

from cskeras.backend import exact_matmul
from cskeras.estimation.operators import OrthonormalOperator
from cskeras.estimation.prior import compute_power_spectrum
from cskeras.sampling.hadamard import ORDERS, build_walsh_matrix, compute_sequencies
from cskeras.sampling.transforms import SeparableTransform
from cskeras.types import Array, Size, Tensor

BLOCK_SIZES = (8, 16, 16, 32, 32, 32, 33, 64, 128)
# Each block size has one operator for each entry, whose kind is drawn from the entry.
KINDS = (
    *[("random",)] * 4,
    ("sequency",),
    ("cake-cutting",),
    ("fourier",),
    ("square", "walsh", "raster", "natural"),
    ("cosine", "shuffled"),
)
RATIO_RANGE = (0.01, 0.6)
# Ratios above `RATIO_RANGE` are always noisy, and a third of them are clipped to exactly 1.
HIGH_RATIO_RANGE, HIGH_RATIO_FRACTION = (0.6, 1.2), 0.1
NOISE_RANGE, CLEAN_FRACTION = (0.002, 0.25), 0.5  # in pixel units
KNOWN_NOISE_FRACTION = 0.3
# A noise estimate is off by up to this factor, and includes fine texture.
NOISE_ESTIMATE_ERROR_FACTOR, TEXTURE_RANGE = 1.6, (1e-5, 0.08)
# Some estimates are far too low, so the network also learns to infer the noise itself.
UNDERESTIMATE_RANGE, UNDERESTIMATE_FRACTION = (0.011, 1.0), 0.2


class RandomOperator(OrthonormalOperator):
    """Different patterns for each plane. Coefficients are (N, H, W, 1), and zero if unmeasured.

    Args:
        batch_size: N, which may be symbolic.
        size: H and W, which must be static.
        seeds: The source of randomness.
    """

    scale = 1.0
    iterations = 20

    def __init__(self, batch_size: Tensor, size: Size, seeds: keras.random.SeedGenerator) -> None:
        self._batch_size, self._seeds = batch_size, seeds
        table = _build_operator_table(size)
        indices = keras.random.randint((batch_size,), 0, len(table[0]), seed=seeds)
        sides, self._vertical, self._horizontal, self._signs, ratio_thresholds, variances = (
            ops.take(column, indices, axis=0) for column in table
        )
        self.block_size = sides[:, None, None]
        self._is_high_ratio = self._draw_bernoulli(HIGH_RATIO_FRACTION)
        self.ratio = ops.maximum(
            self._draw_uniform(*np.sqrt(RATIO_RANGE)) ** 2,
            self._is_high_ratio * ops.minimum(self._draw_uniform(*HIGH_RATIO_RANGE), 1),
        )
        self._mask = ops.cast(ratio_thresholds[..., None] < self.ratio, "float32")
        self.prior_variances = variances[..., None]
        # Patterns that overlap, or differ in norm, leave some coefficients noisier than others.
        log_deviation = ops.relu(self._draw_uniform(-2, 2))
        samples = keras.random.normal((batch_size, *size, 1), dtype="float32", seed=seeds)
        self.noise_gains = ops.exp(log_deviation * samples)

    def measure(self, planes: Tensor) -> Tensor:
        rows = exact_matmul(planes * self._signs, ops.swapaxes(self._horizontal, 1, 2))
        return exact_matmul(self._vertical, rows)[..., None] * self._mask

    def adjoint(self, coefficients: Tensor) -> Tensor:
        rows = exact_matmul(coefficients[..., 0], self._horizontal)
        return exact_matmul(ops.swapaxes(self._vertical, 1, 2), rows) * self._signs

    def observe(self, planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return noisy coefficients, the variance for the decoder, and 1 where that is exact."""
        is_noisy = ops.maximum(self._draw_bernoulli(1 - CLEAN_FRACTION), self._is_high_ratio)
        noise = is_noisy * self._draw_log_uniform(*NOISE_RANGE)
        samples = keras.random.normal(ops.shape(self._mask), dtype="float32", seed=self._seeds)
        errors = noise * ops.sqrt(self.noise_gains) * self._mask * samples
        factor = NOISE_ESTIMATE_ERROR_FACTOR ** self._draw_uniform(-1, 1)
        estimate = (factor * noise) ** 2 + self._draw_log_uniform(*TEXTURE_RANGE) ** 2
        is_underestimated = self._draw_bernoulli(UNDERESTIMATE_FRACTION)
        estimate *= self._draw_log_uniform(*UNDERESTIMATE_RANGE) ** (2 * is_underestimated)
        is_known = self._draw_bernoulli(KNOWN_NOISE_FRACTION)
        variance = is_known * noise**2 + (1 - is_known) * estimate
        return self.measure(planes) + errors, variance, is_known

    def _draw_uniform(self, low: float, high: float) -> Tensor:
        shape = (self._batch_size, 1, 1, 1)
        return keras.random.uniform(shape, float(low), float(high), "float32", self._seeds)

    def _draw_log_uniform(self, low: float, high: float) -> Tensor:
        return ops.exp(self._draw_uniform(np.log(low), np.log(high)))

    def _draw_bernoulli(self, probability: float) -> Tensor:
        return ops.cast(self._draw_uniform(0, 1) < probability, "float32")


@cache
def _build_operator_table(size: Size) -> list[Array]:
    """Return the stacked results of `_build_operator` for every block size and kind."""
    rng = np.random.default_rng(0)
    operators = [
        _build_operator(size, side, str(rng.choice(kinds)), rng)
        for side in BLOCK_SIZES
        for kinds in KINDS
    ]
    return [np.array(column, "float32") for column in zip(*operators, strict=True)]


def _build_operator(size: Size, side: int, kind: str, rng: np.random.Generator) -> list:
    """Return the side, both transforms, the pixels' signs, ratio thresholds and prior variances.

    A coefficient is measured if the ratio exceeds its threshold.
    """
    signs = rng.choice([-1, 1] if kind == "random" else [1], (side, side))
    positions = compute_sequencies(side, kind if kind in ORDERS else "sequency") @ (side, 1)
    if kind in ("random", "shuffled"):
        positions = np.r_[0, 1 + rng.permutation(side**2 - 1)]
    thresholds = np.argsort(positions).reshape(side, side) / side**2
    if kind == "random":
        rows = np.linalg.qr(rng.normal(size=(side, side))).Q
    elif kind == "fourier":
        # Products of Hartley waves at (±v, ±u) span the same space as the Fourier patterns there.
        waves = scipy.fft.fft(np.eye(side), norm="ortho")
        rows, squares = waves.real - waves.imag, scipy.fft.fftfreq(side) ** 2
        radii = np.add.outer(squares, squares)
        thresholds = np.searchsorted(np.sort(radii, axis=None), radii) / side**2
    elif kind == "cosine" or side.bit_count() != 1:
        rows = scipy.fft.dct(np.eye(side), norm="ortho").T
    else:
        rows = build_walsh_matrix(side) / side**0.5
    spectrum = compute_power_spectrum((side, side), side, np)
    if kind == "random":
        spectrum[...] = spectrum.mean()
    variances = SeparableTransform(rows, np.arange(side**2)).compute_variances(spectrum)

    in_block = np.ix_(*(np.arange(length) % side for length in size))
    tiled = [table.reshape(side, side)[in_block] for table in (signs, thresholds, variances)]
    return [side, *(_build_block_diagonal(length, rows) for length in size), *tiled]


def _build_block_diagonal(length: int, rows: Array) -> Array:
    """Repeat `rows` along a diagonal. A last, partial block gets their corner, orthogonalized."""
    block_count, remainder = divmod(length, len(rows))
    last = [np.linalg.qr(rows[:remainder, :remainder].T).Q.T] if remainder else []
    return scipy.linalg.block_diag(*[rows] * block_count, *last)
