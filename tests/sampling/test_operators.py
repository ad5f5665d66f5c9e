"""Properties that every linear sampling has, at any size and ratio."""

import json

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_forward

from cskeras import BlockSampling, SpectralSampling
from cskeras.backend import to_numpy
from cskeras.sampling import configs
from cskeras.sampling.dct import _multiply_modulo

BLOCK_SAMPLINGS = [
    BlockSampling(0.25, 4),
    BlockSampling(0.1, 8, channels=3),
    BlockSampling(1.0, 3, orthonormal=True),
    BlockSampling(0.3, (3, 5)),
    BlockSampling.hadamard(0.2, 8),
    BlockSampling.hadamard(None, 8, [[3, 1], [0, 0], [3, 1], [7, 2]]),
    BlockSampling.fourier(0.3, 7),
    BlockSampling.fourier(None, 4, [[0, 0], [1, -1], [-1, 1], [2, 0], [0, 0], [5, 2]]),
]
SAMPLINGS = [
    *BLOCK_SAMPLINGS,
    *(SpectralSampling(ratio) for ratio in (0.005, 0.1, 0.37, 0.8, 1.0)),
]
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@st.composite
def draw_case(draw):
    sampling = draw(st.sampled_from(SAMPLINGS))
    channels = sampling.channels or draw(st.sampled_from([1, 3]))
    size = draw(st.integers(1, 50)), draw(st.integers(1, 50)), channels
    return sampling, *np.random.default_rng(draw(st.integers(0, 99))).random((2, *size), "float32")


@SEEDED
@given(draw_case())
def test_measure_is_linear(case):
    sampling, x, z = case
    expected = 0.3 * sampling.measure(x) - 2 * sampling.measure(z)
    np.testing.assert_allclose(sampling.measure(0.3 * x - 2 * z), expected, atol=1e-4)
    assert expected.shape == sampling.get_values_shape(x.shape)


@SEEDED
@given(draw_case())
def test_adjoint_is_the_transpose(case):
    sampling, x, z = case
    y = sampling.measure(z)
    expected = pytest.approx(np.vdot(sampling.measure(x), y), rel=1e-4, abs=1e-4)
    assert np.vdot(x, sampling.adjoint(y, x.shape)) == expected


@SEEDED
@given(draw_case())
def test_projection_reproduces_the_measurements_and_reduces_the_error(case):
    sampling, x, estimate = case
    y = sampling.measure(x)
    projected = sampling.project(estimate, y)
    np.testing.assert_allclose(sampling.measure(projected), y, atol=1e-3)
    assert np.linalg.norm(projected - x) <= np.linalg.norm(estimate - x) + 1e-4


@settings(SEEDED, max_examples=12)
@given(draw_case())
def test_call_equals_measure(case):
    sampling, x, _ = case
    np.testing.assert_allclose(run_forward(sampling, x[None])[0], sampling.measure(x), atol=1e-4)


@pytest.mark.parametrize("sampling", BLOCK_SAMPLINGS)
def test_tensor_batches_give_the_same_values_and_adjoint_as_arrays(sampling):
    images = np.random.default_rng(0).random((2, 9, 11, sampling.channels), "float32")
    values = np.stack([sampling.measure(image) for image in images])
    np.testing.assert_allclose(run_forward(sampling, images), values, atol=1e-4)
    expected = np.stack([sampling.adjoint(item, (9, 11)) for item in values])
    actual = sampling.adjoint(keras.ops.convert_to_tensor(values), (9, 11))
    np.testing.assert_allclose(to_numpy(actual), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("sampling", BLOCK_SAMPLINGS)
def test_select_patterns_measures_a_subset_and_survives_its_config(sampling):
    image = np.random.default_rng(0).random((9, 11, sampling.channels), "float32")
    subset = sampling.select_patterns([3, 0, 2]).select_patterns([True, False, True])
    expected = sampling.measure(image)[..., [3, 2]]
    np.testing.assert_allclose(subset.measure(image), expected, atol=1e-4)
    assert subset.compute_fingerprint() != sampling.compute_fingerprint()
    for original in (sampling, subset):
        frozen = configs.build_frozen_sampling(original)
        clone = configs.build_frozen_sampling(json.loads(json.dumps(configs.to_config(frozen))))
        clone.set_weights(frozen.get_weights())
        assert clone.compute_fingerprint() == original.compute_fingerprint()
        np.testing.assert_array_equal(clone.patterns(), original.patterns())


@pytest.mark.parametrize("indices", [[], [4], [0.5], [True], 0])
def test_select_patterns_rejects_invalid_indices(indices):
    with pytest.raises(ValueError, match="indices must select"):
        SAMPLINGS[0].select_patterns(indices)


def test_a_partial_block_repeats_the_edge():
    sampling, x = SAMPLINGS[0], np.random.default_rng(0).random((6, 9, 1), "float32")
    corner = np.pad(x[..., 0], ((0, 2), (0, 3)), mode="edge")[4:, 8:]
    expected = (sampling.patterns() * corner).sum(axis=(1, 2))
    np.testing.assert_allclose(sampling.measure(x)[1, 2], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("ratio", "rows"), [(0.01, 3), (0.04, 11), (0.1, 26), (0.25, 64), (0.5, 128)]
)
def test_pattern_counts_match_the_paper(ratio, rows):
    assert BlockSampling(ratio).patterns().shape == (rows, 16, 16)


@SEEDED
@given(st.floats(0.005, 1), st.integers(1, 12000), st.integers(1, 12000), st.sampled_from([1, 3]))
def test_spectral_count_matches_the_ratio(ratio, height, width, channels):
    (count,) = SpectralSampling(ratio).get_values_shape((height, width, channels))
    expected = ratio * height * width * channels
    assert abs(count - expected) <= max(1.001, 0.01 * expected)


@pytest.mark.parametrize("size", [(9, 14), (6, 5, 3)])
@pytest.mark.parametrize("ratio", [0.1, 0.6, 1.0])
def test_spectral_patterns_are_orthonormal_rows_of_phi(size, ratio):
    sampling, x = SpectralSampling(ratio), np.random.default_rng(0).random(size, "float32")
    (count,) = sampling.get_values_shape(size)
    phi = sampling.patterns(size, range(count)).reshape(count, -1)
    np.testing.assert_allclose(phi @ phi.T, np.eye(count), atol=1e-5)
    np.testing.assert_allclose(phi @ x.ravel(), sampling.measure(np.atleast_3d(x)), atol=1e-5)


@pytest.mark.parametrize("kind", [BlockSampling, SpectralSampling])
@pytest.mark.parametrize("ratio", [0, -1, 10, float("nan")])
def test_invalid_ratio_is_rejected(kind, ratio):
    with pytest.raises(ValueError, match="ratio must be"):
        kind(ratio)


@pytest.mark.parametrize(
    ("ratio", "size", "count", "digest"),
    [
        (0.01, (50, 70, 1), 35, 26.4061),
        (0.1, (31, 17, 3), 158, 20.4981),
        (0.6, (20, 33, 1), 396, 0.8329),
    ],
)
def test_spectral_sampling_never_changes(ratio, size, count, digest):
    values = SpectralSampling(ratio).measure(np.random.RandomState(0).rand(*size).astype("f4"))
    assert len(values) == count
    assert values @ np.cos(np.arange(count)) == pytest.approx(digest, abs=1e-3)


def test_dct_phases_of_a_very_long_side_do_not_overflow():
    length = 300_000
    orders = np.arange(0, length, 997, dtype="int32")
    expected = orders.astype("int64") * (2 * length - 1) % (4 * length)
    np.testing.assert_array_equal(_multiply_modulo(orders, 2 * length - 1, 4 * length), expected)
