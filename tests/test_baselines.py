import numpy as np
import pytest
from support import PHOTO

from cskeras import SDA, BlockSampling, SpectralSampling, metrics
from cskeras.baselines import Linear, TotalVariation

pytestmark = pytest.mark.portable

SAMPLINGS = {
    "gaussian": lambda: BlockSampling.gaussian(0.4, 8),
    "binary": lambda: BlockSampling.binary(0.4, 8),
    "hadamard": lambda: BlockSampling.hadamard(0.4, 8),
    "fourier": lambda: BlockSampling.fourier(0.4, 8),
    "rectangular": lambda: BlockSampling.from_patterns(
        np.random.default_rng(0).normal(size=(24, 6, 10))
    ),
    "color-blocks": lambda: BlockSampling(0.4, 8, channels=3),
    "spectral": lambda: SpectralSampling(0.4),
    "nonlinear": lambda: SDA(0.4, 4, 1, "nonlinear").sampling,
}


def make_piecewise_constant_image(is_color):
    image = np.full((29, 35, 3), 0.3, "float32")
    image[5:18, 10:27] = 0.8, 0.6, 0.1
    return image if is_color else image[..., 0]


@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize("name", SAMPLINGS)
def test_total_variation_fits_the_measurements_and_beats_linear(name, is_color):
    sampling, image = SAMPLINGS[name](), make_piecewise_constant_image(is_color)
    linear, tv = Linear(sampling), TotalVariation(sampling)
    measurements = linear.measure(image)
    restored = tv.reconstruct(measurements)
    assert (restored.shape, restored.dtype) == (image.shape, "float32")
    np.testing.assert_allclose(tv.measure(restored).values, measurements.values, atol=0.02)
    assert metrics.psnr(image, restored) > metrics.psnr(image, linear.reconstruct(measurements)) + 3


def test_total_variation_recovers_a_sparse_gradient_exactly():
    image, tv = make_piecewise_constant_image(False), TotalVariation(SAMPLINGS["gaussian"](), 300)
    np.testing.assert_allclose(tv.reconstruct(tv.measure(image)), image, atol=2e-3)


@pytest.mark.parametrize("name", ["gaussian", "color-blocks", "spectral"])
def test_stated_noise_improves_total_variation(name):
    image, tv = make_piecewise_constant_image(True), TotalVariation(SAMPLINGS[name]())
    measurements = tv.measure(image, noise=0.05, seed=0)
    default, stated = (tv.reconstruct(measurements, noise=noise) for noise in (0, 0.05))
    assert metrics.psnr(image, stated) > metrics.psnr(image, default)


def test_linear_equals_the_models_linear_estimate():
    model = SDA(0.25, patch_size=4)
    measurements = model.measure(PHOTO[:20, :30])
    actual = Linear(model.sampling).reconstruct(measurements)
    np.testing.assert_array_equal(actual, model.linear_estimate(measurements))


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match=r"`sampling` must be.*got float"):
        Linear(0.1)
    with pytest.raises(ValueError, match="`iterations` must be positive"):
        TotalVariation(SAMPLINGS["spectral"](), 0)
    measurements = Linear(SAMPLINGS["binary"]()).measure(np.eye(8))
    with pytest.raises(ValueError, match="sampling"):
        TotalVariation(SAMPLINGS["gaussian"]()).reconstruct(measurements)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("baseline", [Linear, TotalVariation])
def test_missing_measurement_changes_the_result_little(baseline):
    model, image = baseline(SAMPLINGS["gaussian"]()), make_piecewise_constant_image(False)
    measurements = model.measure(image)
    expected = model.reconstruct(measurements)
    measurements.values[0, 0, 0] = np.nan
    np.testing.assert_allclose(model.reconstruct(measurements), expected, atol=0.03)
