"""The model that runs, is saved or is named is the user's own, as it is now."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import keras
import numpy as np
import pytest
from support import SMALL_MODELS, make_crops, perturb_weights, run_forward, tensorflow_only

import cskeras
from cskeras import SDA, BlockSampling, CSformer, UnrolledAny, zoo
from cskeras.backend import BACKEND, to_numpy
from cskeras.layers import Refinement
from cskeras.layers.inference import InferenceConfig, inference_scope
from cskeras.models import ARCHITECTURES
from cskeras.models.provenance import PresetRecord

IMAGE = 0.3 + 0.4 * make_crops(1, 64)[0]
slow_if_compiled = pytest.mark.slow if BACKEND.uses_xla else lambda test: test


@keras.saving.register_keras_serializable("tests")
class ScaledSDA(SDA):
    """Its `get_config` omits `scale`."""

    def __init__(self, scale=1.0, **kwargs):
        super().__init__(**{"patch_size": 4, "channels": 1} | kwargs)
        self.scale = scale

    def decode(self, values, training=False):
        return self.scale * super().decode(values, training)


@keras.saving.register_keras_serializable("tests")
class ConfiguredSDA(ScaledSDA):
    def get_config(self):
        return super().get_config() | {"scale": self.scale}


def reconstruct_image(model):
    return model.reconstruct(model.measure(IMAGE))


def assert_reconstruct_matches_call(model):
    expected = run_forward(model, IMAGE[None])[0]
    if isinstance(model, CSformer | SDA):
        expected = model.sampling.project(expected, model.measure(IMAGE).values)
    np.testing.assert_allclose(reconstruct_image(model), expected.clip(0, 1), atol=1e-4)


def scale_outputs(layer):
    call = layer.call
    layer.call = lambda inputs, **_: keras.tree.map_structure(lambda x: 3 * x, call(inputs))


def make_unrolled_any(seed):
    sampling = BlockSampling.gaussian(0.25, 8, seed)
    return perturb_weights(UnrolledAny(sampling, width=4, depth=1, train_all_patterns=False))


@slow_if_compiled
def test_reconstruct_runs_a_csformer_subclass_and_its_patched_layer():
    class ScaledCSformer(CSformer):
        def __init__(self, scale=1.0, **kwargs):
            super().__init__(**kwargs)
            self.scale = scale

        def trunk(self, linear, features, training):
            return self.scale * super().trunk(linear, features, training)

    model = perturb_weights(ScaledCSformer(0.5, width=8, depth=1), 0.1)
    before = reconstruct_image(model)
    scale_outputs(model.stages[-1].transformer.stack[0].reduce)
    assert np.abs(reconstruct_image(model) - before).max() > 1e-3
    assert_reconstruct_matches_call(model)


@pytest.mark.parametrize("change", ["attribute", "method", "class", "list item"])
def test_reconstruct_follows_a_change_made_after_compilation(change, monkeypatch):
    model = ScaledSDA()
    before = reconstruct_image(model)
    if change == "attribute":
        model.scale = 0.5
    elif change == "method":
        scale_outputs(model.hidden[1])
    elif change == "class":
        monkeypatch.setattr(ScaledSDA, "decode", lambda *args: 0.5 * SDA.decode(*args))
    else:
        model.norms[0] = keras.layers.Activation("tanh")
    assert np.abs(reconstruct_image(model) - before).max() > 1e-3
    assert_reconstruct_matches_call(model)


@pytest.fixture
def compile_spy(monkeypatch):
    monkeypatch.setattr(BACKEND, "compile_inference", mock.Mock(wraps=BACKEND.compile_inference))
    return BACKEND.compile_inference


def test_concurrent_calls_compile_the_decoder_once(compile_spy):
    model = SDA(patch_size=4, channels=1)
    with ThreadPoolExecutor(4) as executor:
        images = list(executor.map(reconstruct_image, [model] * 4))
    assert compile_spy.call_count == 1
    np.testing.assert_allclose(images[1:], images[:-1], atol=1e-6)


def test_training_and_prediction_do_not_recompile_the_decoder(compile_spy):
    model = SDA(patch_size=4, channels=1)
    reconstruct_image(model)
    for _ in range(2):
        model.compile("sgd", "mse", metrics=["mae"])
        model.fit(IMAGE[None], validation_data=(IMAGE[None],) * 2, verbose=0)
        model.predict(IMAGE[None], verbose=0)
        compile_spy.reset_mock()
        reconstruct_image(model)
        compile_spy.assert_not_called()
        assert_reconstruct_matches_call(model)
        assert not model.is_customized()


@pytest.mark.parametrize("change", ["patch", "reorder"])
def test_reconstruct_runs_the_current_unrolled_stages(change):
    model = perturb_weights(SMALL_MODELS["unrolled"](), 0.1)
    before = reconstruct_image(model)
    if change == "patch":
        scale_outputs(model.stages[0])
    else:
        model.stages.reverse()
    assert np.abs(reconstruct_image(model) - before).max() > 1e-3
    assert_reconstruct_matches_call(model)


def test_reconstruct_runs_a_subclass_of_refinement():
    class ZeroRefinement(Refinement):
        def call(self, inputs):
            features, update = super().call(inputs)
            return features, 0 * update

    class ZeroUnrolled(cskeras.Unrolled):
        def create_stage(self, index, **kwargs):
            return ZeroRefinement(self.width, **kwargs)

    model = perturb_weights(ZeroUnrolled(width=4, depth=2), 0.1)
    y = model.measure(IMAGE)
    np.testing.assert_allclose(model.reconstruct(y), model.linear_estimate(y), atol=1e-5)


def test_unrolled_any_follows_replaced_patterns(tmp_path):
    model, source = make_unrolled_any(0), make_unrolled_any(1)
    model.save_weights(tmp_path / "original.weights.h5")
    original = reconstruct_image(model)
    model.set_weights(source.get_weights())
    np.testing.assert_allclose(reconstruct_image(model), reconstruct_image(source), atol=1e-5)
    model.load_weights(tmp_path / "original.weights.h5")
    np.testing.assert_allclose(reconstruct_image(model), original, atol=1e-5)


@pytest.mark.parametrize(
    "method",
    ["predict", *(pytest.param(name, marks=pytest.mark.slow) for name in ("fit", "evaluate"))],
)
def test_keras_step_functions_follow_replaced_patterns(method):
    model, source = make_unrolled_any(0), make_unrolled_any(1)
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=keras.backend.backend() == "jax")
    run_method = partial(getattr(model, method), IMAGE[None], verbose=0)
    run_method()
    model.set_weights(source.get_weights())
    result, expected = run_method(), source.restore(source.measure(IMAGE).values, IMAGE.shape)
    if method == "predict":
        np.testing.assert_allclose(result[0], expected, atol=1e-4)
    else:
        loss = result.history["loss"][0] if method == "fit" else result
        assert loss == pytest.approx(np.mean((expected - IMAGE) ** 2), rel=1e-2)


@slow_if_compiled
def test_unrolled_any_follows_patterns_that_it_learns():
    model = make_unrolled_any(0)
    fingerprint, before = model.sampling.compute_fingerprint(), cskeras.evaluate(model, IMAGE).psnr
    model.sampling.trainable = True
    model.compile(keras.optimizers.Adam(3e-3), "mse", jit_compile=keras.backend.backend() == "jax")
    losses = model.fit(IMAGE[None], epochs=10, verbose=0).history["loss"]
    assert model.sampling.compute_fingerprint() != fingerprint
    np.testing.assert_allclose(reconstruct_image(model), reconstruct_image(model.copy()), atol=1e-5)
    after = cskeras.evaluate(model, IMAGE).psnr
    assert after > before
    assert -10 * np.log10(losses[-1]) == pytest.approx(after, abs=1)


def test_loading_at_the_stored_ratio_keeps_the_stored_patterns(tmp_path):
    model = make_unrolled_any(1)
    zoo.save(model, tmp_path / "preset")
    loaded = zoo.load(tmp_path / "preset", ratio=0.25)
    assert loaded.sampling.compute_fingerprint() == model.sampling.compute_fingerprint()


def test_inference_scope_changes_dtypes_only_inside_it():
    model = CSformer(width=8, depth=1)
    layer = model.stages[0].transformer.stack[0]
    with inference_scope(InferenceConfig("float16", "bfloat16", group_windows=False)):
        assert (layer.compute_dtype, layer.expand.compute_dtype) == ("float16", "bfloat16")
    assert layer.compute_dtype == layer.expand.compute_dtype == "float32"


def test_duplicate_weight_name_is_rejected():
    class DuplicatedSDA(SDA):
        def build(self, input_shape):
            self.duplicate = self.add_weight((1,), name="to_pixels")
            SDA.build(self, input_shape)

    with pytest.raises(ValueError, match="two weights named 'to_pixels'"):
        DuplicatedSDA(patch_size=2).named_weights()


@pytest.mark.parametrize("customization", ["subclass", "patch"])
@pytest.mark.usefixtures("eager_execution")
def test_model_that_its_config_cannot_rebuild_is_not_saved(customization, tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "scaled", ScaledSDA)
    model = ScaledSDA(0.5) if customization == "subclass" else SDA(patch_size=4, channels=1)
    if customization == "patch":
        scale_outputs(model.hidden[1])
    with pytest.raises(ValueError, match="other outputs"):
        zoo.save(model, tmp_path / "preset")
    with pytest.raises(ValueError, match="other outputs"):
        model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="other outputs"):
        model.copy()
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("eager_execution")
def test_subclass_is_saved_only_under_its_own_architecture_name(tmp_path, monkeypatch):
    model = ConfiguredSDA(0.5)
    with monkeypatch.context() as patch:
        patch.setitem(ARCHITECTURES, "sda", ConfiguredSDA)
        zoo.save(model, tmp_path / "preset")
    assert zoo.describe(tmp_path / "preset").architecture == "tests>ConfiguredSDA"
    monkeypatch.setitem(ARCHITECTURES, "configured", ConfiguredSDA)
    zoo.save(model, tmp_path / "preset")
    assert zoo.describe(tmp_path / "preset").architecture == "configured"
    restored = reconstruct_image(zoo.load(tmp_path / "preset"))
    np.testing.assert_allclose(restored, reconstruct_image(model), atol=1e-6)


@tensorflow_only
@pytest.mark.usefixtures("eager_execution")
def test_export_rejects_a_restore_method_that_it_cannot_reproduce(tmp_path):
    class InvertedSDA(SDA):
        def restore(self, values, size):
            return 1 - super().restore(values, size)

    with pytest.raises(ValueError, match=r"Override InvertedSDA\.make_restore_function"):
        cskeras.export(InvertedSDA(patch_size=4), tmp_path / "decoder", (32, 32))


@pytest.mark.parametrize("change", ["fit", "one value", "patch"])
@pytest.mark.usefixtures("eager_execution")
def test_changed_model_loses_its_preset_name(change, small_preset):
    model = zoo.load(small_preset)
    model.compile("adam", "mse")
    model.predict(IMAGE[None], verbose=0)
    model.set_weights(model.get_weights())
    model.allow_bfloat16 = False
    assert model.measure(IMAGE).preset == str(small_preset)
    if change == "fit":
        model.fit(IMAGE[None], verbose=0)
    elif change == "patch":
        scale_outputs(model.hidden[1])
    else:
        value = to_numpy(model.to_pixels).copy()
        value[2, 5] += 1e-3
        model.to_pixels.assign(value)
    assert model.preset is model.measure(IMAGE).preset is None
    assert cskeras.evaluate(model, IMAGE).model == "SDA"


def test_preset_name_is_checked_after_each_run_of_a_compiled_step(small_preset):
    model = zoo.load(small_preset)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(IMAGE[None], verbose=0)
    assert model.preset == str(small_preset)
    model.optimizer.learning_rate = 0.1
    model.fit(IMAGE[None], verbose=0)
    assert model.preset is None


def test_measure_does_not_hash_unwritten_weights(small_preset, monkeypatch):
    model = zoo.load(small_preset)
    monkeypatch.delattr(PresetRecord, "_hash_weights")
    assert model.measure(IMAGE).preset == str(small_preset)
