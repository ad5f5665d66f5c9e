import keras
import numpy as np
import pytest
from support import GREY, PHOTO, make_crops, perturb_weights, run_forward

from cskeras import SDA, BlockSampling, metrics

PROJECTED = {"sensing": "learned", "normalize_intensity": True, "projected": True}


def test_default_model_has_the_papers_layers():
    model = SDA()
    assert model.sampling.patterns().shape == (192, 16, 16, 3)
    assert [layer.units for layer in model.hidden] == [768, 192]
    assert not model.sampling.trainable_weights


@pytest.mark.parametrize("options", [{"sensing": "random"}, {"sensing": "learned"}, PROJECTED])
def test_fit_updates_only_learned_patterns_and_keeps_them_orthonormal(options):
    model, is_learned = SDA(patch_size=4, **options), options["sensing"] == "learned"
    fingerprint = model.sampling.compute_fingerprint()
    batch = make_crops(8, 16, colour=True)
    batch[0] = 0  # a constant block has zero contrast, and must not give a NaN gradient
    model.compile("adam", "mse")
    model.fit(batch, epochs=5, verbose=0)
    assert (model.sampling.compute_fingerprint() != fingerprint) == is_learned
    phi = model.sampling.patterns().reshape(12, -1)
    assert np.allclose(phi @ phi.T, np.eye(12), atol=1e-5) == is_learned


@pytest.mark.parametrize(
    "options",
    [
        {"sensing": "random"},
        {"sensing": "learned"},
        {"sensing": "nonlinear"},
        {"normalize_intensity": True},
    ],
)
def test_closed_form_initialization_reconstructs_without_training(options):
    model = SDA(patch_size=8, **options)
    model.adapt(make_crops(32, 64, colour=True))
    image = PHOTO[:128, 150:278]
    assert metrics.psnr(image, model.reconstruct(model.measure(image))) > 24


def test_gray_image_triples_the_ratio_of_a_color_model():
    assert SDA(0.25, patch_size=4).measure(GREY[:16, :16]).ratio == 0.75


@pytest.mark.parametrize(("patch_size", "options"), [(1, {}), (5, {}), (5, PROJECTED)])
def test_tiled_deblocking_equals_one_pass(patch_size, options):
    model = perturb_weights(SDA(0.5, patch_size, deblock=True, **options), 0.1)
    image = make_crops(1, 93, colour=True)[0, :47]
    measurements = model.measure(image)
    expected = model.sampling.project(run_forward(model, image[None])[0], measurements.values)
    np.testing.assert_allclose(model.reconstruct(measurements), expected.clip(0, 1), atol=1e-4)


@pytest.mark.parametrize("options", [{"projected": True}, PROJECTED], ids=["random", "learned"])
def test_projected_model_returns_the_same_image_from_call_and_reconstruct(options):
    model = perturb_weights(SDA(patch_size=4, deblock=True, **options))
    image = make_crops(1, 16, colour=True)[0]
    expected = run_forward(model, image[None])[0].clip(0, 1)
    np.testing.assert_allclose(model.reconstruct(model.measure(image)), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, PROJECTED, {"sensing": "binary"}, {"sampling": BlockSampling.binary(0.25, 4)}],
    ids=["random", "projected", "binary", "unsigned-gray-patterns"],
)
def test_normalized_decoder_is_equivariant_to_gain_and_offset(options):
    model = perturb_weights(
        SDA(patch_size=4, deblock=True, **options | {"normalize_intensity": True})
    )
    image = make_crops(1, 16, colour=model.sampling.channels == 3)
    gains = np.float32([1, 1 / 256, 1 / 4, 1 / 16]).reshape(-1, 1, 1, 1)
    offsets = np.float32([0, 0, 0.75, 0.5]).reshape(-1, 1, 1, 1)
    decoded = run_forward(model, gains * image + offsets)
    assert np.abs((decoded - offsets) / gains - decoded[0]).max() < 2e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensing": "nonlinear", "normalize_intensity": True}, "requires linear measurements"),
        ({"sensing": "binary", "projected": True}, "requires sensing 'random' or 'learned'"),
    ],
)
def test_constructor_rejects_unsupported_sampling(options, message):
    with pytest.raises(ValueError, match=message):
        SDA(patch_size=2, **options)


@pytest.mark.parametrize("options", [{}, PROJECTED], ids=["sigmoid", "normalized"])
def test_decoder_computes_in_float32_under_every_dtype(options):
    model = perturb_weights(SDA(patch_size=2, deblock=True, **options))
    batch = make_crops(1, 8, colour=True)
    expected = run_forward(model, batch)
    policy = keras.config.dtype_policy()
    try:
        for dtype in ("float16", "bfloat16", "float64"):
            keras.config.set_floatx(dtype)
            actual = run_forward(model.copy(dtype=dtype), batch)
            assert actual.dtype == "float32"
            np.testing.assert_allclose(actual, expected, atol=1e-6)
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy(policy)
