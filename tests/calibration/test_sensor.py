"""Simulated noise, and raw measurements in a sensor's own units."""

import numpy as np
import pytest
from support import GREY, PHOTO

from cskeras import SDA, BlockSampling, Unrolled, UnrolledAny, evaluate

pytestmark = pytest.mark.portable

IMAGE = GREY[64:96, 180:228]


@pytest.fixture(scope="module")
def model():
    return SDA(0.25, patch_size=8, channels=1)


def test_noise_has_the_stated_size_and_follows_its_seed(model):
    clean, noisy = model.measure(GREY).values, model.measure(GREY, noise=0.1, seed=1).values
    assert np.std(noisy - clean) == pytest.approx(0.1, rel=0.02)
    np.testing.assert_array_equal(model.measure(GREY, noise=0.1, seed=1).values, noisy)
    assert not np.array_equal(model.measure(GREY, noise=0.1).values, noisy)


def test_quantization_leaves_that_many_levels(model):
    clean, rounded = model.measure(GREY).values, model.measure(GREY, quantise=3).values
    assert len(np.unique(rounded)) == 8
    assert abs(rounded - clean).max() <= np.ptp(clean) / 14 + 1e-6


def test_evaluate_sweeps_both_and_repeats(model):
    first, again = (evaluate(model, IMAGE, noise=[0, 0.1], quantise=[None, 4]) for _ in range(2))
    labels = ["images", "images, quantise 4", "images, noise 0.1", "images, noise 0.1, quantise 4"]
    assert list(first.sets) == labels and first.sets == again.sets
    assert first.sets[labels[0]].psnr > first.sets[labels[2]].psnr + 1


@pytest.mark.parametrize("image", [IMAGE, PHOTO[:16, :24], IMAGE[:8, :8]])
def test_raw_measurements_reconstruct_like_measurements(model, image):
    y = model.measure(image)
    dark = np.arange(16) * 7.0
    for raw, options in [
        (y.values.squeeze(), {}),
        (y.values * 900 + dark, {"gain": 900, "offset": dark}),
    ]:
        restored = model.reconstruct(raw, **options)
        np.testing.assert_allclose(restored, model.reconstruct(y), atol=1e-4)


def test_a_shape_crops_blocks_and_sizes_a_whole_image(model):
    for each in (model, Unrolled(width=4, depth=1)):
        y = each.measure(IMAGE[:29, :43])
        restored = each.linear_estimate(y.values, shape=(29, 43))
        np.testing.assert_allclose(restored, each.linear_estimate(y), atol=1e-5)


@pytest.mark.parametrize(("gain", "symptom"), [(0.08, "nearly black"), (4000, "saturated")])
def test_a_missing_gain_is_named_and_can_be_chosen(model, gain, symptom):
    raw = gain * model.measure(IMAGE).values
    with pytest.raises(ValueError, match=f"{symptom}.*gain="):
        model.reconstruct(raw)
    with pytest.warns(UserWarning, match="chose gain=") as caught:
        restored = model.reconstruct(raw, gain="auto")
    chosen = float(str(caught.pop(UserWarning).message).split("=")[-1].rstrip("."))
    np.testing.assert_allclose(restored, model.reconstruct(raw, gain=chosen), atol=1e-6)
    assert np.percentile(restored, 99) == pytest.approx(0.9, abs=0.1)
    assert model.reconstruct(raw, gain=1).shape == IMAGE.shape


@pytest.mark.parametrize("family", ["binary", "hadamard"])
def test_poisson_variance_is_the_photon_count(family):
    sampling = getattr(BlockSampling, family)(0.25, 8)
    model, image = UnrolledAny(sampling, width=4, depth=1), np.full((256, 256), 0.5)
    noise = model.measure(image, photons=20, seed=0).values - model.measure(image).values
    expected = 0.5 * abs(sampling.patterns()).sum(axis=(1, 2)) / 20
    np.testing.assert_allclose(noise.var(axis=(0, 1)), expected, rtol=0.15)
    assert abs(noise.mean()) < 0.03


def test_auto_gain_does_not_saturate_a_laser_spot():
    model = UnrolledAny(BlockSampling.hadamard(1, 64), width=4, depth=1)
    spot = np.exp(-np.sum((np.mgrid[:64, :64] - 20) ** 2, axis=0) / 4)
    with pytest.warns(UserWarning, match="chose gain="):
        restored = model.reconstruct(
            -70 * model.measure(spot).values, gain="auto-negative", noise=0
        )
    np.testing.assert_allclose(restored, 0.9 * spot, atol=0.01)


@pytest.mark.filterwarnings("ignore:gain=")
def test_auto_gain_is_independent_of_the_units(model):
    values = model.measure(IMAGE).values.astype("float64")
    tiny, large = (model.reconstruct(scale * values, gain="auto") for scale in (1e-12, 1e9))
    np.testing.assert_allclose(tiny, large, atol=1e-4)


def test_stack_shares_the_gain_of_its_brightest_image(model):
    values = 30 * model.measure(IMAGE).values
    with pytest.warns(UserWarning, match="chose gain=") as caught:
        stack = model.reconstruct(np.stack([values / 4, values], -1), stack_axis=-1, gain="auto")
        np.testing.assert_allclose(stack[1], model.reconstruct(values, gain="auto"), atol=1e-5)
    gain = float(str(caught.pop(UserWarning).message).split("=")[-1].rstrip("."))
    np.testing.assert_allclose(stack[0], model.reconstruct(values / 4, gain=gain), atol=1e-5)


def test_column_and_color_vectors_are_one_block(model):
    gray, color = model.measure(IMAGE[:8, :8]), model.measure(PHOTO[:8, :8])
    for measured, raw in (gray, gray.values.reshape(16, 1)), (color, color.values.reshape(3, 16)):
        np.testing.assert_array_equal(model.reconstruct(raw), model.reconstruct(measured))


def test_missing_measurement_changes_only_its_neighborhood(model):
    values = model.measure(IMAGE).values
    expected = model.reconstruct(values)
    values[0, 0, -1] = np.nan
    error = abs(model.reconstruct(values) - expected)
    assert error.max() < 0.05 and error[24:].max() < 1e-5


def test_batch_equals_single_images(model, monkeypatch):
    inputs = [IMAGE, PHOTO[:16, :24], IMAGE[::-1], IMAGE[:9, :7]]
    expected = [model.reconstruct(model.measure(image)) for image in inputs]
    batch_sizes, restore_batch = [], SDA.restore_batch

    def record_batch(self, values, size):
        batch_sizes.append(len(values))
        return restore_batch(self, values, size)

    monkeypatch.setattr(SDA, "restore_batch", record_batch)
    results = model.reconstruct_batch(model.measure_batch(inputs))
    for result, image in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, image, atol=1e-5)
    assert batch_sizes[:2] == [2, 3]
    first, second = model.measure_batch([IMAGE, IMAGE], noise=0.1, seed=0)
    assert not np.array_equal(first.values, second.values)


def test_measurements_are_never_rescaled(model):
    dark = model.measure(IMAGE // 20)
    assert model.reconstruct(dark).mean() < 0.1
    with pytest.raises(ValueError, match="never rescaled"):
        model.reconstruct(dark, gain="auto")


@pytest.mark.parametrize(
    ("raw", "options", "cause"),
    [
        (np.ones((15, 2, 3)), {}, r"\(rows, cols, 16\)"),
        (np.full(16, np.nan), {}, "all NaN"),
        (np.full(16, np.inf), {}, "infinity"),
        ("photo.npz", {}, "real numbers"),
        (np.zeros(16), {"gain": "auto"}, "no positive values"),
        (np.ones(16), {"gain": 1e-30, "check": False}, "too small"),
        (np.ones(16), {"gain": 0}, "gain must be"),
        (np.ones(16), {"offset": np.ones(3)}, "doesn't fit"),
        (np.ones(16), {"shape": (9, 9)}, "has measurements of shape"),
    ],
)
def test_invalid_raw_measurements_are_rejected(model, raw, options, cause):
    with pytest.raises(ValueError, match=cause):
        model.reconstruct(raw, **options)
