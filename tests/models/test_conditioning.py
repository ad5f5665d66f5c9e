"""`normalize_intensity` and `attenuate_noise`."""

import numpy as np
import pytest
from support import make_crops, perturb_weights, run_forward, tensorflow_only

from cskeras import BlockSampling, CSformer, Unrolled, UnrolledAny

IMAGE = make_crops(1, 128)[0]
IMAGE = 0.5 + 0.15 * (IMAGE - IMAGE.mean()) / np.abs(IMAGE - IMAGE.mean()).max() * 3
OPTIONS = {"width": 4, "depth": 1, "normalize_intensity": True}
BUILDERS = {
    "csformer": lambda: CSformer(
        0.25, 8, 1, projected=True, normalize_intensity=True, attenuate_noise=True
    ),
    "unrolled": lambda: Unrolled(0.25, attenuate_noise=True, **OPTIONS),
    "unrolled-any": lambda: UnrolledAny(BlockSampling.hadamard(0.25, 16), **OPTIONS),
}


@pytest.fixture(
    scope="module",
    params=[pytest.param("csformer", marks=pytest.mark.slow), "unrolled", "unrolled-any"],
)
def model(request):
    return perturb_weights(BUILDERS[request.param](), 0.03)


def restore_image(model, image):
    options = {"noise": 0} if model.supports_any_patterns else {}
    return model.reconstruct(model.measure(image), clip=False, **options)


def test_low_contrast_results_are_equivariant(model):
    expected = 16 * restore_image(model, IMAGE / 16)
    np.testing.assert_allclose(256 * restore_image(model, IMAGE / 256), expected, atol=2e-3)
    np.testing.assert_allclose(
        16 * restore_image(model, 0.9 + IMAGE / 16) - 14.4, expected, atol=2e-3
    )


def test_constant_images_are_exact(model):
    for level in (0, 0.3, 1):
        np.testing.assert_allclose(restore_image(model, 0 * IMAGE + level), level, atol=1e-4)


def test_ordinary_images_are_unaffected(model):
    names = {"normalize_intensity", "attenuate_noise"} & model.get_config().keys()
    plain = model.copy(**dict.fromkeys(names, False))
    np.testing.assert_allclose(restore_image(model, IMAGE), restore_image(plain, IMAGE), atol=1e-5)


def test_calling_the_model_conditions_each_image(model):
    noise = np.random.default_rng(0).uniform(0.2, 0.8, IMAGE.shape).astype("float32")
    batch = np.stack([IMAGE, IMAGE / 64, noise])
    expected = [model.reconstruct(model.measure(image)) for image in batch]
    np.testing.assert_allclose(run_forward(model, batch).clip(0, 1), expected, atol=1e-3)


@tensorflow_only
def test_empty_batch_of_a_replica_is_accepted():
    assert BUILDERS["unrolled"]()(np.zeros((0, 16, 16, 1), "float32")).shape == (0, 16, 16, 1)


def test_few_patterns_are_not_mistaken_for_noise():
    model = CSformer(0.01, 8, 1, projected=True, attenuate_noise=True)
    values = np.random.default_rng(0).normal(size=(1, 16, 16, 3)).astype("float32")
    images = np.zeros((1, 256, 256, 1), "float32")
    assert model._decode_conditioned(lambda _: images, values) is images


def test_pure_noise_gives_the_pseudo_inverse(model):
    if model.supports_any_patterns:
        pytest.skip("it estimates the noise instead")
    measurements = model.measure(0 * IMAGE + 0.5, noise=0.1, seed=0)
    expected = (
        model.sampling.pseudo_inverse(
            measurements.values - model.measure(0 * IMAGE + 0.5).values, IMAGE.shape
        )
        + 0.5
    )
    np.testing.assert_allclose(model.reconstruct(measurements), expected.clip(0, 1), atol=2e-3)
