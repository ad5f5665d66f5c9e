"""Pairs, phase steps, offset and drift, checked on the calibrated values themselves."""

import numpy as np
import pytest
from support import GREY

from cskeras import BlockSampling
from cskeras.calibration.sensor import CalibrationOptions, calibrate

SCENE = GREY[64:192:2, 160:288:2, None] / np.float32(255)
HADAMARD = BlockSampling.hadamard(0.25, 64)


def calibrate_raw(sampling, raw, **options):
    return calibrate(sampling, raw, CalibrationOptions(**{"gain": 1} | options))


def measure_pairs(differential):
    values = HADAMARD.measure(SCENE).ravel().astype("float64")
    frames = np.stack([SCENE.sum() + values, SCENE.sum() - values]) / 2
    return values, frames.ravel("F" if differential == "interleaved" else "C")


@pytest.mark.parametrize("differential", ["interleaved", "split"])
def test_pair_sums_give_noise_and_drift(differential):
    expected, frames = measure_pairs(differential)
    noise = np.random.default_rng(0).normal(0, 0.5, frames.shape)
    raw = frames * np.linspace(1.02, 0.98, len(frames)) + 300 + noise
    result = calibrate_raw(HADAMARD, raw, differential=differential, offset=300)
    assert result.noises == pytest.approx([0.5], rel=0.1)
    assert result.drift == pytest.approx(0.04, rel=0.02)
    assert np.sqrt(np.mean((result.values.ravel() - expected) ** 2)) < 1.1 * 0.5 * 2**0.5
    options = {"differential": differential, "drift": "none", "check": False}
    assert calibrate_raw(HADAMARD, raw, **options).drift == 0


def test_baseline_of_an_ac_coupled_detector_is_not_drift():
    expected, frames = measure_pairs("interleaved")
    raw = frames - frames.mean() + np.linspace(1, 20, len(expected)).repeat(2)
    result = calibrate_raw(HADAMARD, raw, differential="interleaved")
    np.testing.assert_allclose(result.values.ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("step_count", [3, 4, 5])
def test_phase_steps_give_cosine_and_sine(step_count):
    sampling = BlockSampling.fourier(0.1, 64)
    angles = 2 * np.pi * np.tensordot(sampling.frequencies, np.mgrid[:64, :64], 1) / 64
    phases = 2 * np.pi * np.arange(step_count)[:, None, None] / step_count
    raw = np.tensordot((1 + np.cos(angles[:, None] + phases)) / 2, SCENE[..., 0]).ravel() + 50
    result = calibrate_raw(sampling, raw, phase_steps=step_count)
    np.testing.assert_allclose(result.values[0], sampling.measure(SCENE), atol=0.01)
    noisy = raw + np.random.default_rng(0).normal(0, 0.3, raw.shape)
    noises = calibrate_raw(sampling, noisy, phase_steps=step_count).noises
    assert noises == pytest.approx([0.3], rel=0.15)


@pytest.mark.parametrize(
    ("sampling", "tolerance"),
    [
        (HADAMARD, 0.5),
        (BlockSampling.fourier(0.25, 64), 0.5),
        (BlockSampling.gaussian(0.25, 16), 0.01),
        (BlockSampling.binary(0.25, 16), 1),
    ],
    ids=["hadamard", "fourier", "gaussian", "binary"],
)
def test_auto_offset_is_the_true_one(sampling, tolerance):
    raw = 30 * (sampling.measure(SCENE) + 200)
    raw[0, 0, 5] = np.nan
    offsets = calibrate_raw(sampling, raw, offset="auto", gain=30).offsets
    assert offsets / 30 == pytest.approx([200], abs=tolerance)


def test_balanced_patterns_cannot_determine_an_offset():
    patterns = np.random.default_rng(0).permuted(np.tile([0, 1], (64, 128)), axis=1)
    sampling = BlockSampling.from_patterns(patterns)
    with pytest.raises(ValueError, match="can't determine an offset"):
        calibrate_raw(sampling, sampling.measure(SCENE) + 9, offset="auto")


@pytest.mark.parametrize("offset", [40, "auto"])
def test_auto_drift_is_the_true_one(offset):
    sampling = BlockSampling.binary(0.25, 16)
    expected = sampling.measure(SCENE)
    drift = np.linspace(0.99, 1.01, sampling.count)
    result = calibrate_raw(sampling, expected * drift + 40, offset=offset, drift="auto")
    assert result.drift == pytest.approx(0.02, abs=0.002)
    assert np.std(result.values[0] - expected) < 0.15 * np.std(expected * (drift - 1))


@pytest.mark.parametrize(
    ("sampling", "options", "cause"),
    [
        (HADAMARD, {"differential": "pairs"}, "differential must be"),
        (HADAMARD, {"phase_steps": 4}, "needs Fourier patterns"),
        (HADAMARD, {"phase_steps": 2}, "phase_steps must be 3"),
        (HADAMARD, {"drift": 0.02}, "drift must be"),
        (HADAMARD, {"stack_axis": 0}, "stack_axis must be"),
        (HADAMARD, {}, "give differential="),
        (BlockSampling.binary(0.5, 4), {"differential": "split"}, r"2 \* patterns - 1"),
        (BlockSampling(0.5, 4, 3), {"offset": "auto"}, "gray block patterns"),
    ],
)
def test_invalid_options_are_rejected(sampling, options, cause):
    with pytest.raises(ValueError, match=cause):
        calibrate_raw(sampling, np.ones(2 * sampling.count), **options)
