import keras
import numpy as np
import pytest
from support import make_crops, perturb_weights, run_forward, tensorflow_only

from cskeras import BlockSampling, SpectralSampling, Unrolled, UnrolledAny, export, zoo
from cskeras.backend import to_numpy
from cskeras.estimation.random_operators import RandomOperator

IMAGE = make_crops(1, 32)[0]


@pytest.fixture(scope="module")
def model():
    return perturb_weights(UnrolledAny(width=4, depth=2))


def test_preset_loads_with_other_patterns_and_saves_them(model, tmp_path):
    zoo.save(model, tmp_path / "any")
    for sampling in (
        BlockSampling(0.2, (8, 12)),
        BlockSampling.hadamard(None, 16, [[0, 0], [1, 0], [0, 1], [2, 5], [1, 0]]),
        BlockSampling.fourier(0.2, 35),
    ):
        loaded = zoo.load(tmp_path / "any", sampling=sampling)
        assert loaded.sampling.compute_fingerprint() == sampling.compute_fingerprint()
        loaded.save(tmp_path / "any.keras")
        reloaded = keras.saving.load_model(tmp_path / "any.keras")
        expected = loaded.reconstruct(loaded.measure(IMAGE))
        np.testing.assert_allclose(
            run_forward(reloaded, IMAGE[None])[0].clip(0, 1), expected, atol=1e-3
        )
    assert zoo.load(tmp_path / "any", ratio=0.25).sampling.count == 256


def test_result_is_invariant_to_the_scale_of_patterns_and_values(model):
    patterns = BlockSampling.gaussian(0.3, 8).patterns()
    plain, scaled = (
        model.copy(sampling=BlockSampling.from_patterns(k * patterns)) for k in (1, 50)
    )
    values = plain.measure(IMAGE, noise=0.03, seed=0).values
    for noise in (None, 0.03):
        expected = plain.reconstruct(values, noise=noise, gain=1)
        actual = scaled.reconstruct(350 * values, noise=noise and 350 * noise, gain=7)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("family", [BlockSampling.gaussian, BlockSampling.fourier])
def test_nan_measurements_are_left_out(model, family):
    sampling = family(0.5, 8)
    values, is_valid = sampling.measure(IMAGE), np.arange(sampling.count) % 5 != 2
    subset = model.copy(sampling=sampling.select_patterns(is_valid))
    expected = subset.restore(values[..., is_valid], IMAGE.shape, noise=0)
    values[..., ~is_valid] = np.nan
    actual = model.copy(sampling=sampling).restore(values, IMAGE.shape, noise=0)
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.slow
@tensorflow_only
def test_one_block_of_fourier_patterns_exports_to_onnx(model, tmp_path):
    import onnxruntime

    decoder = model.copy(sampling=BlockSampling.fourier(0.2, 32))
    measurements = decoder.measure(IMAGE, noise=1, seed=0)
    export(decoder, tmp_path / "decoder.onnx", (32, 32))
    session = onnxruntime.InferenceSession(tmp_path / "decoder.onnx")
    (actual,) = session.run(None, {"measurements": measurements.values[None]})
    np.testing.assert_allclose(actual[0], decoder.reconstruct(measurements), atol=1e-3)


def test_other_than_gray_block_patterns_are_rejected():
    with pytest.raises(ValueError, match="by blocks"):
        UnrolledAny(SpectralSampling(0.1))
    with pytest.raises(ValueError, match="gray patterns"):
        UnrolledAny(BlockSampling(0.1, 4, channels=3))


def test_from_unrolled_copies_the_stages():
    source = perturb_weights(Unrolled(width=4, depth=2))
    target_stage, source_stage = UnrolledAny.from_unrolled(source).stages[1], source.stages[1]
    np.testing.assert_array_equal(
        to_numpy(target_stage.to_pixels)[:, ::2], to_numpy(source_stage.to_pixels)
    )
    assert not to_numpy(target_stage.to_pixels)[:, 1::2].any()


def test_training_patterns_are_orthonormal_and_differ_between_images():
    operator = RandomOperator(32, (20, 40), keras.random.SeedGenerator(0))
    planes = keras.ops.convert_to_tensor(make_crops(1, 40)[:, :20, :, 0].repeat(32, axis=0))
    coefficients = operator.measure(planes)
    again = operator.measure(operator.adjoint(coefficients))
    np.testing.assert_allclose(to_numpy(again), to_numpy(coefficients), atol=1e-4)
    assert len(np.unique(to_numpy(coefficients), axis=0)) > 24


def test_train_all_patterns_selects_random_or_fixed_patterns(model):
    batch = IMAGE[None].repeat(2, axis=0)
    for all_patterns in (False, True):
        restored = to_numpy(model.copy(train_all_patterns=all_patterns)(batch, training=True))
        assert np.allclose(*restored, atol=1e-4) != all_patterns
