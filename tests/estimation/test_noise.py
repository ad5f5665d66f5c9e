"""The noise estimate, on many blocks and on one."""

import keras
import numpy as np
import pytest
import skimage.data
from support import GREY

from cskeras import BlockSampling
from cskeras.backend import to_numpy
from cskeras.estimation.linear import estimate_noise, get_operator
from cskeras.estimation.noise import estimate_noise_variance

IMAGE = (GREY[64:160, 180:276, None] / 255).astype("float32")
SILHOUETTE = skimage.data.horse()[:320, 40:360].reshape(64, 5, 64, 5, 1).mean((1, 3), "float32")


def measure_with_noise(sampling, image, level, missing_fraction=0):
    """Return the values, and their noise for a `level` in pixel units."""
    values, rng = sampling.measure(image), np.random.default_rng(0)
    noise = level * get_operator(sampling).scale
    values += noise * rng.standard_normal(values.shape, "float32")
    values[rng.random(values.shape) < missing_fraction] = np.nan
    return values, noise


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize(
    ("sampling", "image"),
    [
        (BlockSampling.binary(0.6, 16), IMAGE),
        (BlockSampling.hadamard(0.5, 16), IMAGE),
        (BlockSampling.hadamard(1, 64, "natural"), SILHOUETTE),
        (BlockSampling.fourier(1, 64), SILHOUETTE),
    ],
)
def test_estimate_is_near_the_true_noise(sampling, image, missing_fraction):
    values, noise = measure_with_noise(sampling, image, 0.05, missing_fraction)
    assert estimate_noise(sampling, values) == pytest.approx(noise, rel=0.35)


@pytest.mark.parametrize("sampling", [BlockSampling.fourier(1, 64)])
def test_edges_on_one_block_neither_hide_noise_nor_count_as_noise(sampling):
    values, noise = measure_with_noise(sampling, SILHOUETTE, 0.02)
    assert estimate_noise(sampling, values) == pytest.approx(noise, rel=0.35)
    assert estimate_noise(sampling, sampling.measure(SILHOUETTE)) < 0.1 * noise


def test_nan_gives_the_estimate_of_the_remaining_patterns():
    sampling = BlockSampling.hadamard(1, 64, "square")
    values, _ = measure_with_noise(sampling, SILHOUETTE, 0.05)
    expected = estimate_noise(sampling.select_patterns(slice(256)), values[..., :256])
    values[..., 256:] = np.nan
    assert estimate_noise(sampling, values) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [(BlockSampling.gaussian(0.25, 16), 0.046925), (BlockSampling.hadamard(0.25, 16), 0.995289)],
)
def test_estimate_on_many_blocks_never_changes(sampling, expected):
    values, _ = measure_with_noise(sampling, IMAGE, 0.05)
    assert estimate_noise(sampling, values) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("sampling", [BlockSampling(0.2, (16, 24)), BlockSampling.fourier(0.5, 24)])
def test_tensors_give_the_same_estimate_as_arrays_on_one_block(sampling):
    operator = get_operator(sampling)
    values = np.stack([measure_with_noise(sampling, IMAGE[:16, :24], n)[0] for n in (0.02, 0.2)])
    coefficients = operator.compute_coefficients(values)
    actual = estimate_noise_variance(operator, keras.ops.convert_to_tensor(coefficients))
    expected = estimate_noise_variance(operator, coefficients)
    np.testing.assert_allclose(to_numpy(actual), expected, rtol=0.01)
