"""A subclass that replaces part of a preset loads, trains, saves and exports as itself."""

import warnings

import keras
import numpy as np
import pytest
from support import make_crops, perturb_weights, run_forward, slow_on, tensorflow_only

import cskeras
from cskeras import SDA, CSformer, CSModel, Unrolled, zoo
from cskeras.layers import Refinement, WindowAttention
from cskeras.layers.tiles import merge_blocks
from cskeras.models.weights import read_weights

BATCH = 0.3 + 0.4 * make_crops(2, 64)
pytestmark = pytest.mark.filterwarnings("ignore:.* loaded .* weights")


class GatedAttention(WindowAttention):
    """Its gate has no name and is built by its first call. It starts as the identity."""

    def build(self, input_shape):
        super().build(input_shape)
        self.gate = keras.layers.Dense(input_shape[-1], kernel_initializer="zeros")

    def call(self, tokens):
        return super().call(tokens) * 2 * keras.ops.sigmoid(self.gate(tokens))


class GatedCSformer(CSformer):
    def create_attention(self, stage_index, heads, **kwargs):
        return GatedAttention(heads, **kwargs)


class LinearAttention(WindowAttention):
    """Leaves `qkv` and `bias_table` unused."""

    def call(self, tokens):
        return self.out(tokens)


class ReplacedCSformer(CSformer):
    def create_attention(self, stage_index, heads, **kwargs):
        return (LinearAttention if stage_index else GatedAttention)(heads, **kwargs)

    def create_cnn_block(self, stage_index, channels, **kwargs):
        return keras.layers.Conv2D(channels, 3, padding="same", **kwargs)

    def create_output_projection(self, channels, **kwargs):
        return keras.layers.Dense(1, **kwargs)


class ScaledRefinement(Refinement):
    def build(self, input_shape):
        super().build(input_shape)
        self.scale = self.add_weight((), "ones")

    def call(self, inputs):
        features, update = super().call(inputs)
        return features, self.scale * update


class ScaledUnrolled(Unrolled):
    def create_stage(self, index, **kwargs):
        return ScaledRefinement(self.width, self.update_channels, **kwargs)


class MatrixModel(CSModel):
    def __init__(self, ratio=0.25, **kwargs):
        super().__init__(cskeras.BlockSampling(ratio, 16, trainable=False), **kwargs)
        self.build((None, None, None, 1))

    def build(self, input_shape):
        self.matrix = self.add_weight((self.sampling.count, 256), "random_uniform")

    def decode(self, values, training=False):
        return merge_blocks(keras.ops.matmul(values, self.matrix), 16)

    def get_config(self):
        return super().get_config() | {"ratio": self.sampling.ratio}


@pytest.fixture(scope="module")
def presets(tmp_path_factory):
    """A directory with a small perturbed preset of CSformer and of Unrolled."""
    directory = tmp_path_factory.mktemp("presets")
    keras.utils.set_random_seed(0)
    zoo.save(perturb_weights(CSformer(width=8, depth=1)), directory / "csformer")
    zoo.save(perturb_weights(Unrolled(0.25, 4, 2, False)), directory / "unrolled")
    return directory


@pytest.mark.parametrize(
    ("model_class", "name", "report"),
    [
        (GatedCSformer, "csformer", r"stage\*/transformer/layer\*/attention/dense.0/kernel \(4\)"),
        (ScaledUnrolled, "unrolled", r"stage\*/variable.0 \(2\)"),
    ],
    ids=["csformer", "unrolled"],
)
def test_from_preset_loads_matching_weights_and_reports_new_ones(
    presets, model_class, name, report
):
    with pytest.raises(ValueError, match=r"without skip_mismatch=True.*is missing"):
        model_class.from_preset(presets / name)
    with pytest.warns(UserWarning, match=report) as records:
        model = model_class.from_preset(presets / name, skip_mismatch=True)
    source = zoo.load(presets / name)
    assert records.pop(UserWarning).filename == __file__
    assert (type(model), model.preset, model.sampling.trainable) == (model_class, None, False)
    assert set(model.skipped_weights) == model.named_weights().keys() - source.named_weights()
    expected, actual = read_weights(source), read_weights(model)
    np.testing.assert_equal({key: actual[key] for key in expected}, expected)


def test_from_preset_reports_reshaped_and_unused_weights(presets):
    report = r"(?s)another shape.*input_scale.*unused.*smooth/kernel.*stage\*/cnn/conv0/kernel"
    with pytest.warns(UserWarning, match=report):
        model = ReplacedCSformer.from_preset(presets / "csformer", skip_mismatch=True, ratio=0.25)
    assert model.sampling.count == 64
    assert {"sampling/phi", "stage3/cnn/kernel", "dense.0/kernel"} <= set(model.skipped_weights)


def test_from_preset_is_silent_if_every_weight_matches(small_preset):
    class PlainSDA(SDA): ...

    with warnings.catch_warnings(action="error", category=UserWarning):
        subclassed = PlainSDA.from_preset(small_preset, skip_mismatch=True)
    assert (type(subclassed), subclassed.preset, subclassed.skipped_weights) == (PlainSDA, None, ())
    model = CSModel.from_preset(small_preset)
    assert (type(model), model.preset) == (SDA, str(small_preset))


def test_another_architecture_takes_the_patterns_only_with_skip_mismatch(presets):
    with pytest.raises(ValueError, match=r"as a MatrixModel .* it holds a CSformer"):
        MatrixModel.from_preset(presets / "csformer")
    model = MatrixModel.from_preset(presets / "csformer", skip_mismatch=True, ratio=0.1)
    assert model.skipped_weights == ("variable.0",)
    expected = zoo.load(presets / "csformer").sampling.patterns()
    np.testing.assert_allclose(model.sampling.patterns(), expected, atol=1e-5)


@pytest.mark.usefixtures("eager_execution")
@pytest.mark.parametrize("model_class", [slow_on(["jax"], ReplacedCSformer)])
def test_replaced_layers_run_under_bfloat16_inference(presets, model_class, monkeypatch):
    model = model_class.from_preset(presets / "csformer", skip_mismatch=True)
    measurements = model.measure(BATCH[0])
    expected = model.reconstruct(measurements)
    monkeypatch.setattr(model_class, "decoding_dtype", "bfloat16")
    actual = model.reconstruct(measurements)
    assert 0 < np.abs(actual - expected).max() < 0.02


def test_replacement_with_a_wrong_output_shape_is_rejected():
    class WideCSformer(CSformer):
        def create_cnn_block(self, stage_index, channels, **kwargs):
            return keras.layers.Dense(channels + 1, **kwargs)

    with pytest.raises(ValueError, match=r"'cnn' \(Dense\) must map .* got \(None, 8, 8, 9\)"):
        WideCSformer(width=8, depth=1)


def test_attention_with_dropout_is_not_rematerialized(monkeypatch):
    def create_dropout(heads, **kwargs):
        return keras.layers.Dropout(0.5, **kwargs)

    monkeypatch.delattr("cskeras.layers.transformer.apply_rematerialized")
    monkeypatch.setattr("cskeras.layers.transformer.is_rematerializing", lambda _: True)
    stage = cskeras.layers.TransformerStage(1, 1, 2, create_dropout)
    maps = BATCH[:1, :4, :8].reshape(1, 4, 4, 2)
    first, second = (keras.ops.convert_to_numpy(stage(maps, training=True)) for _ in range(2))
    assert not np.allclose(first, second)


def test_preset_of_an_undefined_subclass_names_the_class(tmp_path, monkeypatch):
    zoo.save(MatrixModel(), tmp_path)
    monkeypatch.delitem(keras.saving.get_custom_objects(), "Custom>MatrixModel")
    with pytest.raises(ValueError, match=r"'Custom>MatrixModel' is unknown.*defined or imported"):
        zoo.load(tmp_path)


def test_model_is_not_saved_if_another_class_has_taken_its_name(tmp_path):
    def define_class(scale):
        class RedefinedModel(MatrixModel):
            def decode(self, values, training=False):
                return scale * super().decode(values)

        return RedefinedModel

    model = define_class(1.0)()
    define_class(0.5)
    for save in (lambda: zoo.save(model, tmp_path), lambda: model.save(tmp_path / "model.keras")):
        with pytest.raises(ValueError, match="its own name"):
            save()


@pytest.mark.parametrize(
    ("model_class", "name"),
    [
        (MatrixModel, "csformer"),
        slow_on(["tensorflow", "jax"], ScaledUnrolled, "unrolled"),
        slow_on(["tensorflow", "jax"], ReplacedCSformer, "csformer"),
    ],
)
def test_subclass_trains_and_saves_as_itself(presets, model_class, name, tmp_path):
    keras.utils.set_random_seed(0)
    model = model_class.from_preset(presets / name, skip_mismatch=True)
    initial = read_weights(model)
    model.compile("adam", "mse", jit_compile=keras.backend.backend() == "jax")
    losses = model.fit(BATCH, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    trained, report = read_weights(model), cskeras.evaluate(model, BATCH)
    assert report.model == model_class.__name__
    for key in (key for key in model.skipped_weights if not key.startswith("sampling/")):
        assert not np.array_equal(trained[key], initial[key]), key

    expected = run_forward(model, BATCH)
    zoo.save(model, tmp_path / "preset")
    model.save(tmp_path / "model.keras")
    for loaded in (
        zoo.load(tmp_path / "preset"),
        keras.saving.load_model(tmp_path / "model.keras"),
    ):
        assert type(loaded) is model_class
        np.testing.assert_allclose(run_forward(loaded, BATCH), expected, atol=1e-5)


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize(
    ("model_class", "name"),
    [(MatrixModel, "csformer"), (ScaledUnrolled, "unrolled"), (ReplacedCSformer, "csformer")],
)
def test_subclass_exports_as_itself(presets, model_class, name, tmp_path):
    import onnxruntime

    model = perturb_weights(model_class.from_preset(presets / name, skip_mismatch=True))
    measurements = model.measure(BATCH[0])
    cskeras.export(model, tmp_path / "decoder.onnx", (64, 64))
    session = onnxruntime.InferenceSession(tmp_path / "decoder.onnx")
    (images,) = session.run(None, {"measurements": measurements.values[None]})
    np.testing.assert_allclose(images[0], model.reconstruct(measurements), atol=1e-4)
