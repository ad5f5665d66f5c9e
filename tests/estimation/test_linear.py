"""The linear estimate, with all measurements and with some missing."""

import numpy as np
import pytest
import scipy.fft
from support import GREY

from cskeras import BlockSampling, SpectralSampling
from cskeras.estimation.linear import compute_linear_estimate, impute_measurements
from cskeras.estimation.prior import MEAN, compute_power_spectrum
from cskeras.estimation.statistics import BlockStatistics

IMAGE = (GREY[64:160, 180:276, None] / 255).astype("float32")
NOISE = np.random.default_rng(0).standard_normal((64, 256))
SAMPLINGS = {
    "gaussian": BlockSampling.gaussian(0.4, 8),
    "binary": BlockSampling.binary(0.4, 8),
    "rectangular": BlockSampling(0.4, (4, 8)),
    "redundant": BlockSampling.from_patterns(np.tile(NOISE[:20, :64], (2, 1))),
    "hadamard": BlockSampling.hadamard(0.4, 8, "square"),
    "fourier": BlockSampling.fourier(0.4, 8),
    "fourier-repeated": BlockSampling.fourier(None, 8, np.indices((5, 5)).reshape(2, -1).T - 2),
}


def estimate_image(sampling, image=IMAGE):
    return compute_linear_estimate(sampling, sampling.measure(image), image.shape)


def solve_directly(sampling, values, shape, noise):
    """Return the LMMSE estimate from the explicit matrices of the whole image."""
    units = np.eye(np.prod(shape), dtype="float32").reshape(-1, *shape)
    is_valid = ~np.isnan(values.ravel())
    phi = np.stack([sampling.measure(unit).ravel() for unit in units], axis=1)[is_valid]
    dct = scipy.fft.dctn(units.astype("float64"), axes=(1, 2), norm="ortho").reshape(len(units), -1)
    spectrum = compute_power_spectrum(shape[:2], np.prod(sampling.block_shape) ** 0.5, np)
    cross_covariance = phi @ (dct * spectrum.ravel()) @ dct.T
    covariance = cross_covariance @ phi.T + noise**2 * np.eye(len(phi))
    centered = values.ravel()[is_valid] - MEAN * phi.sum(axis=1)
    return MEAN + (np.linalg.solve(covariance, centered) @ cross_covariance).reshape(shape)


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
@pytest.mark.parametrize("name", SAMPLINGS)
def test_estimate_equals_the_direct_solution(name, missing_fraction):
    sampling, image, rng = SAMPLINGS[name], IMAGE[::6, ::4], np.random.default_rng(0)
    noise = 0.01 * np.linalg.norm(sampling.patterns()[2])
    values = sampling.measure(image)
    values += noise * rng.standard_normal(values.shape, "float32")
    values[rng.random(values.shape) < missing_fraction] = np.nan
    actual = compute_linear_estimate(sampling, values, image.shape, noise)
    error = actual - solve_directly(sampling, values, image.shape, noise)
    assert np.sqrt(np.mean(error**2)) < 0.01


@pytest.mark.parametrize(
    "mixing",
    [
        1e4 * np.eye(64),
        np.diag(np.geomspace(1e-2, 1e2, 64)),
        np.tril(np.ones((64, 64))),
        np.vstack([np.eye(64), NOISE[:40, :64], np.zeros((1, 64))]),
    ],
    ids=["scaled", "ill-scaled", "overlapping", "rank-deficient"],
)
def test_patterns_with_the_same_span_give_the_same_estimate(mixing):
    expected = estimate_image(BlockSampling.from_patterns(NOISE))
    actual = estimate_image(BlockSampling.from_patterns(mixing @ NOISE))
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.parametrize(
    "sampling", [BlockSampling.hadamard(1, 256), BlockSampling.fourier(1, 512)]
)
def test_complete_set_of_patterns_is_lossless(sampling):
    image = GREY[: sampling.block_size, : sampling.block_size, None] / np.float32(255)
    np.testing.assert_allclose(estimate_image(sampling, image), image, atol=1e-3)


@pytest.mark.parametrize("name", SAMPLINGS)
def test_impute_measurements_predicts_a_missing_block_from_its_neighbors(name):
    sampling = SAMPLINGS[name]
    expected = sampling.measure(np.linspace(0.2, 0.7, 40 * 40, dtype="float32").reshape(40, 40, 1))
    values = expected.copy()
    values[2, 2] = values[0, 1, 3] = np.nan
    actual = impute_measurements(sampling, values)
    np.testing.assert_array_equal(actual[~np.isnan(values)], expected[~np.isnan(values)])
    np.testing.assert_allclose(actual, expected, atol=0.05 * abs(expected).max())


@pytest.mark.parametrize(
    ("sampling", "cause"),
    [
        (SAMPLINGS["gaussian"], "Every measurement is NaN"),
        (BlockSampling(0.1, 4, channels=3), "color patterns"),
        (SpectralSampling(0.1), "got a SpectralSampling"),
    ],
)
def test_unsupported_nan_is_rejected(sampling, cause):
    size = (8, 8, sampling.channels or 1)
    with pytest.raises(ValueError, match=cause):
        compute_linear_estimate(sampling, np.full(sampling.get_values_shape(size), np.nan), size)


def test_block_decoder_and_its_factors_equal_the_closed_form():
    statistics, phi = BlockStatistics.from_prior(4, 3), NOISE[:10, :48]
    expected = np.linalg.solve(phi @ statistics.covariance @ phi.T, phi @ statistics.covariance)
    whitening, deviations, basis = statistics.decompose_linear_decoder(phi)
    np.testing.assert_allclose(statistics.compute_linear_decoder(phi), expected, atol=1e-8)
    np.testing.assert_allclose(whitening * deviations @ basis, expected, atol=1e-8)
