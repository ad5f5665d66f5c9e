import keras
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from keras.ops import convert_to_numpy
from support import perturb_weights

from cskeras import layers
from cskeras.sampling import BlockSampling, NonlinearBlockSampling, SpectralSampling

MAPS = (2, 8, 12, 4)
CASES = {
    "BicubicUpsampling": (layers.BicubicUpsampling, MAPS),
    "ConvBlock": (layers.ConvBlock, MAPS),
    "PixelShuffle": (layers.PixelShuffle, MAPS),
    "ReflectConv": (lambda: layers.ReflectConv(3, 5), MAPS),
    "Refinement": (lambda: layers.Refinement(4), [(2, 4, 3, 4), (2, 7, 6), (2, 7, 6), (2, 3)]),
    "TransformerLayer": (lambda: layers.TransformerLayer(2, window=2), (3, 4, 8)),
    "TransformerStage": (lambda: layers.TransformerStage(2, 2, window=4), MAPS),
    "WindowAttention": (lambda: layers.WindowAttention(2, window=2), (3, 4, 8)),
    "BlockSampling": (lambda: BlockSampling(0.3, 4, 3, seed=2), (2, 9, 6, 3)),
    "NonlinearBlockSampling": (lambda: NonlinearBlockSampling(0.3, 4), (2, 9, 6, 1)),
    "SpectralSampling": (lambda: SpectralSampling(0.3), (2, 9, 6, 3)),
}


def make_inputs(shape):
    if isinstance(shape, list):
        return [make_inputs(each) for each in shape]
    return np.random.default_rng(1).random(shape, "float32")


def test_every_public_layer_has_a_test_case():
    assert set(layers.__all__) <= set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_contract(name):
    """Shapes are as declared, the config rebuilds it, and a batch's members are independent."""
    create_layer, shape = CASES[name]
    layer, inputs = create_layer(), make_inputs(shape)
    layer(inputs)
    outputs = [convert_to_numpy(o) for o in keras.tree.flatten(perturb_weights(layer, 0.3)(inputs))]
    declared = layer.compute_output_shape(shape)
    assert [o.shape for o in outputs] == (list(declared) if len(outputs) > 1 else [declared])

    clone = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    first = keras.tree.map_structure(lambda array: array[:1], inputs)
    clone(first)
    clone.set_weights(layer.get_weights())
    for single, batched in zip(keras.tree.flatten(clone(first)), outputs, strict=True):
        np.testing.assert_allclose(convert_to_numpy(single), batched[:1], rtol=1e-5, atol=1e-4)


def test_attention_follows_its_equation():
    layer, tokens = layers.WindowAttention(heads=2, window=2), make_inputs((1, 4, 6))
    layer(tokens)
    actual = convert_to_numpy(perturb_weights(layer, 0.5)(tokens))
    table, qkv, out, bias = layer.get_weights()

    query, key, value = np.split(tokens[0] @ qkv, 3, axis=1)
    positions, heads = [(0, 0), (0, 1), (1, 0), (1, 1)], []
    for head, part in enumerate([slice(0, 3), slice(3, 6)]):
        offsets = [
            [table[(a - c + 1) * 3 + b - d + 1, head] for c, d in positions] for a, b in positions
        ]
        scores = query[:, part] @ key[:, part].T / np.sqrt(3) + offsets
        heads.append(scipy.special.softmax(scores, axis=1) @ value[:, part])
    np.testing.assert_allclose(actual[0], np.hstack(heads) @ out + bias, atol=1e-5)


@pytest.mark.parametrize("filters", [1, 2])
def test_reflect_conv_matches_scipy(filters):
    layer, maps = layers.ReflectConv(filters, 5), make_inputs((1, 7, 9, 2))
    actual = convert_to_numpy(layer(maps))[0, ..., 0]
    kernel = convert_to_numpy(layer.kernel).reshape(5, 5, 2, filters)[..., 0]
    parts = [
        scipy.ndimage.correlate(maps[0, ..., c], kernel[..., c], mode="mirror") for c in (0, 1)
    ]
    np.testing.assert_allclose(actual, sum(parts), atol=1e-5)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="tests PyTorch's backward pass")
@pytest.mark.parametrize("use_onednn", [False, True])
def test_reflect_conv_with_one_filter_has_a_gradient(use_onednn, monkeypatch):
    monkeypatch.setattr("torch.backends.mkldnn.enabled", use_onednn)
    layer, maps = layers.ReflectConv(1, 7), make_inputs((1, 16, 16, 2))
    layer(maps).sum().backward()
    padded = np.pad(maps[0], ((3, 3), (3, 3), (0, 0)), mode="reflect")
    expected = np.lib.stride_tricks.sliding_window_view(padded, (16, 16), (0, 1)).sum(axis=(3, 4))
    actual = convert_to_numpy(layer.kernel.value.grad).reshape(expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_resampling_matches_pytorch():
    functional = pytest.importorskip("torch.nn.functional")
    import torch

    maps = make_inputs(MAPS)
    tensor = torch.from_numpy(maps).permute(0, 3, 1, 2)
    for layer, expected in [
        (layers.PixelShuffle(), functional.pixel_shuffle(tensor, 2)),
        (
            layers.BicubicUpsampling(),
            functional.interpolate(tensor, scale_factor=2, mode="bicubic"),
        ),
    ]:
        actual = convert_to_numpy(layer(maps))
        np.testing.assert_allclose(actual, expected.permute(0, 2, 3, 1).numpy(), atol=1e-5)
