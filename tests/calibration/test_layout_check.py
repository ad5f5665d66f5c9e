"""The layout check, on named mistakes, on a seeded simulation and on real recordings."""

import importlib

import numpy as np
import pytest
import scipy.io
import skimage.data
from support import GREY, PHOTO, ROOT, SHARED, needs_shared

from cskeras import BlockSampling, SpectralSampling
from cskeras.calibration.layout_check import check_layout
from cskeras.sampling.hadamard import ORDERS

pytestmark = pytest.mark.portable

IMAGE = (GREY.reshape(64, 8, 64, 8, 1).mean(axis=(1, 3)) / 255).astype("float32")
SEQUENCY, FOURIER = BlockSampling.hadamard(0.25, 64), BlockSampling.fourier(0.25, 64)
GAUSSIAN = BlockSampling.gaussian(0.25, 16)
LAB, IMAGER = SHARED / "data" / "lab", SHARED / "data" / "imager"


def interleave_pairs(values):
    total = np.nanmax(abs(values))
    return np.stack([total + values, total - values], axis=-1).reshape(*values.shape[:2], -1) / 2


@pytest.mark.parametrize("order", ORDERS)
def test_wrong_order_is_rejected_with_the_right_name(order):
    sampling = BlockSampling.hadamard(0.25, 64, order)
    values = 300 * sampling.measure(IMAGE)
    check_layout(sampling, values)
    stated = BlockSampling.hadamard(0.25, 64, "square" if order == "sequency" else "sequency")
    with pytest.raises(ValueError, match=f"give --patterns {order} .*--no-check"):
        check_layout(stated, values)


@pytest.mark.parametrize("sampling", [SEQUENCY, FOURIER, GAUSSIAN])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_wrong_pairing_sign_and_shuffling_are_rejected(sampling, missing_fraction):
    values, rng = sampling.measure(IMAGE), np.random.default_rng(0)
    values[..., 1:][rng.random(values[..., 1:].shape) < missing_fraction] = np.nan
    check_layout(sampling, np.stack([interleave_pairs(values)] * 2), "interleaved")
    with pytest.raises(ValueError, match="give --differential interleaved"):
        check_layout(sampling, interleave_pairs(values), "split")
    with pytest.raises(ValueError, match="--gain auto-negative"):
        check_layout(sampling, interleave_pairs(-values), "interleaved")
    with pytest.raises(ValueError, match="fit neither"):
        check_layout(sampling, values[..., rng.permutation(sampling.count)])


def test_unstated_pairs_are_rejected_even_after_their_mean_is_subtracted():
    pairs, stated = interleave_pairs(SEQUENCY.measure(IMAGE)), BlockSampling.hadamard(0.5, 64)
    for offset in (0, pairs.mean()):
        with pytest.raises(ValueError, match="give --differential interleaved"):
            check_layout(stated, pairs - offset, offset=offset)


def test_four_phase_steps_are_told_from_pairs():
    cosines, sines = FOURIER.measure(IMAGE).reshape(-1, 2).T
    steps = cosines[0] + np.stack([cosines, -sines, -cosines, sines], axis=1).reshape(1, 1, -1)
    with pytest.raises(ValueError, match="give --phase-steps 4"):
        check_layout(FOURIER, steps, "interleaved")


def test_patterns_shown_as_0_and_1_are_reported_as_an_offset():
    values = SEQUENCY.measure(IMAGE)
    with pytest.raises(ValueError, match="--offset auto"):
        check_layout(SEQUENCY, (values + values[..., :1]) / 2)


@pytest.mark.parametrize("sampling", [SEQUENCY, FOURIER])
def test_values_above_the_total_light_are_rejected_unless_the_total_is_missing(sampling):
    values = sampling.measure(IMAGE)
    values[..., 0] *= 0.01
    with pytest.raises(ValueError, match="exceed that of the constant pattern"):
        check_layout(sampling, values)
    values[..., 0] = np.nan
    check_layout(sampling, values)


@needs_shared
def test_real_wavelet_coefficients_do_not_pass_as_hadamard_measurements():
    grid = scipy.io.loadmat(LAB / "haar_with_object.mat")["W"][:64, :64]
    with pytest.raises(ValueError, match="such as wavelets"):
        check_layout(BlockSampling.hadamard(1, 64, "raster"), grid.reshape(1, 1, -1))


def test_wrong_flattening_is_rejected():
    values = GAUSSIAN.measure(IMAGE[:48])
    with pytest.raises(ValueError, match="--column-major"):
        check_layout(BlockSampling.from_patterns(GAUSSIAN.patterns().swapaxes(1, 2)), values)
    with pytest.raises(ValueError, match="--column-major"):
        check_layout(GAUSSIAN, values.swapaxes(0, 1).reshape(values.shape))


@pytest.mark.parametrize(
    "sampling",
    [
        BlockSampling.hadamard(1, 32, "natural"),
        BlockSampling.hadamard(0.5, 32, "raster"),
        BlockSampling.fourier(0.25, 32),
        BlockSampling.binary(0.25, 32),
        BlockSampling(0.3, (4, 8)),
        BlockSampling.gaussian(0.01, 8),
    ],
)
@pytest.mark.parametrize("window", [np.s_[:], np.s_[20:23, 25:28], np.s_[5:20, 18:], np.s_[:0]])
def test_uniform_sparse_one_sided_and_black_scenes_pass(sampling, window):
    scene = np.zeros((32, 32, 1), "float32")
    scene[window] = 0.8
    assert check_layout(sampling, sampling.measure(scene)) is None


def test_other_samplings_and_all_nan_values_are_not_checked():
    assert check_layout(SpectralSampling(0.1), np.arange(10.0)) is None
    assert check_layout(SEQUENCY, np.full((1, 1, SEQUENCY.count), np.nan)) is None


def test_simulation_meets_the_target_rates(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    simulate = importlib.import_module("score_layout_check").simulate_layout_case
    photographs, rng = [GREY, PHOTO, skimage.data.coins()], np.random.default_rng(0)
    outcomes = [simulate(rng, photographs, sides=(32, 64)) for _ in range(40)]
    is_stopped = [bool(outcome.wrong_message) for outcome in outcomes if outcome.loss > 6]
    assert len(is_stopped) > 20 and np.mean(is_stopped) >= 0.9
    assert [outcome.right_message for outcome in outcomes if outcome.right_message] == []


@needs_shared
def test_real_recordings_pass_only_with_their_layouts():
    raster, sequency = (BlockSampling.hadamard(1, 32, order) for order in ("raster", "sequency"))
    pairs = np.load(LAB / "hadamard_pairs_8_bands.npy").T[:, None, None]
    grid = np.loadtxt(LAB / "walsh_grid.txt")[:32, :32].reshape(1, 1, -1)
    for values, differential in [(pairs, "interleaved"), (pairs[4], "interleaved"), (grid, None)]:
        check_layout(raster, values, differential)
        with pytest.raises(ValueError, match="--patterns raster"):
            check_layout(sequency, values, differential)

    frequencies = np.loadtxt(LAB / "fourier_frequencies.csv", delimiter=",", skiprows=1)
    fourier = BlockSampling.fourier(None, 51, frequencies)
    values = np.load(LAB / "fourier_four_step.npy")[None, None]
    check_layout(fourier, values, "interleaved")
    with pytest.raises(ValueError, match="--differential interleaved"):
        check_layout(fourier, values, "split")

    patterns = np.load(IMAGER / "patterns.npy")
    for name in ("cameraman", "house", "parrots"):
        values = np.load(IMAGER / f"{name}.npy")
        check_layout(BlockSampling.from_patterns(patterns), values)
        with pytest.raises(ValueError, match="--column-major"):
            check_layout(BlockSampling.from_patterns(patterns.swapaxes(1, 2)), values)
