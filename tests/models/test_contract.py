"""The behavior that all architectures share."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from support import (
    GREY,
    MODEL_VARIANTS,
    PHOTO,
    SMALL_MODELS,
    get_shared_model,
    make_crops,
    perturb_weights,
    run_forward,
    slow_on,
)

import cskeras
from cskeras.backend import BACKEND
from cskeras.models import ARCHITECTURES

# All but the SDAs take seconds to compile.
NAMES = [slow_on(["tensorflow", "jax"] * ("sda" not in name), name) for name in SMALL_MODELS]


@pytest.fixture(scope="module", params=SMALL_MODELS)
def model(request):
    return get_shared_model(request.param)


def test_every_architecture_has_a_small_model():
    assert set(ARCHITECTURES) <= set(SMALL_MODELS)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70, 1), (67, 90), (33, 21, 3)])
def test_reconstruction_has_the_shape_of_the_image(model, shape):
    image = (PHOTO if shape[2:] == (3,) else GREY)[100:, 200:][: shape[0], : shape[1]].reshape(
        shape
    )
    y = model.measure(image)
    assert y.values.dtype == "float32"
    assert y.ratio == y.values.size / image.size
    for restored in (model.reconstruct(y), model.linear_estimate(y)):
        assert (restored.shape, restored.dtype) == (shape, "float32")
        assert 0 <= restored.min() <= restored.max() <= 1
        # A flat or scrambled result would not have these measurements.
        error = np.linalg.norm(model.measure(restored).values - y.values)
        assert error < 0.1 * np.linalg.norm(y.values)


@pytest.mark.parametrize("name", NAMES)
def test_predict_matches_call_across_sizes_and_channel_counts(name):
    model = get_shared_model(name)
    compiled = model.copy()
    compiled.compile(jit_compile=BACKEND.uses_xla)
    for batch in (make_crops(1, 64), make_crops(2, 70)[:, :37], make_crops(1, 20, colour=True)):
        expected = run_forward(model, batch)
        np.testing.assert_allclose(compiled.predict(batch, verbose=0), expected, atol=1e-4)


def test_reconstruct_is_the_network_up_to_projection_and_clipping(model):
    image = make_crops(1, 128, colour=model.sampling.channels == 3)[0]
    y, expected = model.measure(image), run_forward(model, image[None])[0]
    if isinstance(model, cskeras.CSformer | cskeras.SDA) and model.sampling.linear:
        expected = model.sampling.project(expected, y.values)
    np.testing.assert_allclose(model.reconstruct(y), expected.clip(0, 1), atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_fit_lowers_the_error_without_targets(name):
    source = get_shared_model(name)
    model, batch = source.copy(), (make_crops(4, 64) * 255).round().astype("uint8")
    model.compile("adam", "mse", metrics=[cskeras.training.psnr])
    history = model.fit(batch, epochs=8, verbose=0).history
    error, initial_error = (
        sum(10 ** (-score.psnr / 10) for score in cskeras.evaluate(each, batch).scores)
        for each in (model, source)
    )
    assert error < initial_error
    # The mean of the images' PSNRs is at least the PSNR of their mean squared error.
    assert history["psnr"][0] >= -10 * np.log10(history["loss"][0]) - 1e-3


def test_reconstruct_follows_changed_weights(model):
    y, weights = model.measure(GREY[:64, :64]), model.get_weights()
    expected = model.reconstruct(y)
    try:
        assert not np.allclose(perturb_weights(model).reconstruct(y), expected, atol=1e-4)
    finally:
        model.set_weights(weights)
    np.testing.assert_allclose(model.reconstruct(y), expected, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        slow_on(["tensorflow", "jax"] * n.startswith("csformer-"), n)
        for n in SMALL_MODELS | MODEL_VARIANTS
    ],
)
def test_saved_and_copied_models_keep_their_outputs(name, tmp_path):
    model = (SMALL_MODELS | MODEL_VARIANTS)[name]()
    # Every weight must differ from the constructor's value, or losing it would go unnoticed.
    batch = make_crops(16, 64, colour=model.sampling.channels == 3)
    model.adapt(batch)
    expected = run_forward(perturb_weights(model), batch[:1])
    assert not model.is_customized()
    cskeras.zoo.save(model, tmp_path / "preset")
    model.save(tmp_path / "model.keras")
    from_preset = cskeras.zoo.load(tmp_path / "preset")
    from_file = keras.saving.load_model(tmp_path / "model.keras")
    assert not from_preset.sampling.trainable_weights
    assert from_file.get_config() == model.get_config()
    # The name of a sublayer, since weight names must not depend on the model's.
    for restored in (from_preset, from_file, model.copy(name="components")):
        assert restored.sampling.compute_fingerprint() == model.sampling.compute_fingerprint()
        assert restored.named_weights().keys() == model.named_weights().keys()
        np.testing.assert_equal(restored.get_weights(), model.get_weights())
        np.testing.assert_allclose(run_forward(restored, batch[:1]), expected, atol=1e-5)


def test_unknown_option_is_rejected_by_name(model):
    y = model.measure(GREY[:8, :8])
    option = "noise" if isinstance(model, cskeras.CSformer) else "stride"
    with pytest.raises(ValueError, match=f"reconstruct has no option '{option}'"):
        model.reconstruct(y, **{option: 32})
    with pytest.raises(ValueError, match="linear_estimate has no option 'stride'"):
        model.linear_estimate(y, stride=32)


def test_mixed_precision_returns_float32(model):
    batch, mixed = make_crops(1, 64), model.copy(dtype="mixed_bfloat16")
    actual, expected = (run_forward(m, batch) for m in (mixed, model))
    assert actual.dtype == "float32"
    assert not np.array_equal(actual, expected) or isinstance(model, cskeras.SDA)
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_summary_counts_the_weights(model, capsys):
    model.summary()
    assert f"{model.count_params():,}" in capsys.readouterr().out


def test_measurements_of_another_sampling_or_shape_are_rejected(model):
    with pytest.raises(ValueError, match="different sampling"):
        model.reconstruct(cskeras.SDA(0.25, 4, seed=1).measure(GREY[:8, :8]))
    y = model.measure(GREY[:40, :40])
    with pytest.raises(ValueError, match="has measurements of shape"):
        model.reconstruct(replace(y, values=y.values[1:]))


def test_invalid_batch_is_rejected(model):
    with pytest.raises(ValueError, match="divide by 255"):
        model.predict(255 * make_crops(1, 16))
    with pytest.raises(ValueError, match="a single image needs a first"):
        model.predict(PHOTO[:16, :16])
