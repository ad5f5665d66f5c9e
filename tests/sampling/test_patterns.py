"""Custom patterns and the built-in families."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

from cskeras import SDA, BlockSampling
from cskeras.sampling.hadamard import ORDERS

NOISE = np.random.default_rng(0).standard_normal((64, 256))


def count_sign_changes(rows):
    return np.count_nonzero(np.diff(rows), axis=-1)


@pytest.mark.parametrize("shape", [(5, 64), (5, 8, 8), (5, 8, 8, 1)])
@pytest.mark.parametrize("dtype", [bool, "int8", "float64"])
def test_from_patterns_keeps_the_values_and_freezes_them(shape, dtype):
    given = (NOISE[:5, :64] > 0).astype(dtype)
    sampling = BlockSampling.from_patterns(given.reshape(shape))
    np.testing.assert_array_equal(sampling.patterns(), given.reshape(5, 8, 8))
    assert sampling.ratio == 5 / 64 and not sampling.trainable_weights


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        (np.ones((8, 8, 5)), "moveaxis"),
        (np.ones((5, 63)), "shape"),
        (np.ones((1, 129, 129)), "1 to 128 pixels"),
        (np.ones((1, 2, 257)), "sides up to 256"),
        (np.ones((129, 8, 8)), "1 to 128 patterns"),
        (np.zeros((5, 8, 8)), "all zero"),
        (np.full((5, 8, 8), np.nan), "NaN"),
        (np.ones((5, 8, 8), complex), "real numbers"),
    ],
)
def test_from_patterns_rejects_invalid_arrays(patterns, cause):
    with pytest.raises(ValueError, match=cause):
        BlockSampling.from_patterns(patterns)


def test_rectangular_patterns_measure_rectangular_blocks():
    patterns, image = NOISE[:5, :24].reshape(5, 4, 6), NOISE[:8, :18, None].astype("float32")
    sampling = BlockSampling.from_patterns(patterns)
    expected = np.einsum("rhcw,mhw->rcm", image.reshape(2, 4, 3, 6), patterns)
    np.testing.assert_allclose(sampling.measure(image), expected, atol=1e-4)
    with pytest.raises(ValueError, match="square patterns; got 4×6"):
        SDA(sampling=sampling)


@pytest.mark.parametrize(
    "sampling",
    [
        *(BlockSampling.hadamard(0.4, 16, order) for order in ORDERS),
        *(BlockSampling.fourier(1, side) for side in (1, 2, 5, 6)),
    ],
)
def test_fast_transform_equals_its_matrix(sampling):
    image = NOISE[:41, :20, None].astype("float32")
    expected = BlockSampling.from_patterns(sampling.patterns()).measure(image)
    np.testing.assert_allclose(sampling.measure(image), expected, atol=1e-3)


@pytest.mark.parametrize("side", [8, 16])
def test_hadamard_orders_follow_their_definitions(side):
    patterns = {order: BlockSampling.hadamard(1, side, order).patterns() for order in ORDERS}
    rows = {order: array.reshape(side**2, -1) for order, array in patterns.items()}
    np.testing.assert_array_equal(rows["natural"], scipy.linalg.hadamard(side**2))
    np.testing.assert_array_equal(count_sign_changes(rows["walsh"]), np.arange(side**2))
    keys = {
        "raster": lambda v, u, pattern: 0,
        "sequency": lambda v, u, pattern: v + u,
        "square": lambda v, u, pattern: max(v, u),
        "cake-cutting": lambda v, u, pattern: sum(
            scipy.ndimage.label(pattern == sign)[1] for sign in (1, -1)
        ),
    }
    for order, get_key in keys.items():
        sequencies = [
            (count_sign_changes(p[:, 0]), count_sign_changes(p[0])) for p in patterns[order]
        ]
        ranks = [(get_key(*s, p), s) for s, p in zip(sequencies, patterns[order], strict=True)]
        assert ranks == sorted(set(ranks))
        explicit = BlockSampling.hadamard(None, side, sequencies)
        np.testing.assert_array_equal(explicit.patterns(), patterns[order])


def test_fourier_patterns_are_cosine_and_sine_pairs():
    frequencies = np.array([[0, 0], [2, -1], [-2, 1], [0, 3], [9, 1], [2, -1]])
    angles = 2 * np.pi * np.tensordot(frequencies, np.indices((6, 6)), axes=1) / 6
    expected = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(12, 6, 6)
    sampling, image = BlockSampling.fourier(None, 6, frequencies), NOISE[:6, :6].astype("float32")
    np.testing.assert_allclose(sampling.patterns(), expected, atol=1e-6)
    values = sampling.measure(image[..., None])[0, 0]
    np.testing.assert_allclose(values, np.tensordot(expected, image), atol=1e-4)


@pytest.mark.parametrize(("side", "count"), [(6, 40), (7, 50)])
def test_circular_order_has_each_frequency_once(side, count):
    sampling = BlockSampling.fourier(1, side)
    assert sampling.count == count
    assert np.linalg.matrix_rank(sampling.patterns().reshape(count, -1), 1e-3) == side**2
    assert (np.diff((sampling.frequencies**2).sum(axis=1)) >= 0).all()


@pytest.mark.parametrize(
    ("family", "arguments", "cause"),
    [
        ("hadamard", (0.1, 12), "side is one of"),
        ("hadamard", (0.1, 8, "zigzag"), "order must be one of"),
        ("hadamard", (0, 8), "ratio must be"),
        ("hadamard", (None, 8, [[0, 8]]), "0 to 7; got 8"),
        ("hadamard", (None, 8, [[-1, 0]]), "0 to 7; got -1"),
        ("hadamard", (None, 8, [0, 1]), r"shape \(m, 2\)"),
        ("hadamard", (None, 8, np.zeros((129, 2))), "at most 128 rows"),
        ("fourier", (0.1, 513), "1 to 512"),
        ("fourier", (None, 8, [[0.5, 1]]), "integers; got 0.5"),
        ("fourier", (None, 8, [[np.nan, 1]]), "integers; got nan"),
        ("fourier", (None, 8, np.zeros((0, 2))), r"shape \(m, 2\)"),
    ],
)
def test_families_reject_invalid_arguments(family, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(BlockSampling, family)(*arguments)


@pytest.mark.parametrize(("signed", "levels"), [(False, [0, 1]), (True, [-1, 1])])
def test_binary_patterns_have_two_levels(signed, levels):
    assert np.unique(BlockSampling.binary(0.1, signed=signed).patterns()).tolist() == levels


@pytest.mark.parametrize(
    ("sampling", "fingerprint"),
    [
        (BlockSampling.gaussian(0.1), "6767db13e50e"),
        (BlockSampling.binary(0.1), "a0e474a4ba3b"),
        (BlockSampling.hadamard(0.1), "028605c6ffef"),
    ],
)
def test_fingerprints_never_change(sampling, fingerprint):
    assert sampling.compute_fingerprint().startswith(fingerprint)
