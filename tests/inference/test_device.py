"""The path that accelerators take, forced on a CPU."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from support import GREY, PHOTO, get_shared_model, slow_on

import cskeras
from cskeras import hardware, zoo
from cskeras.backend import BACKEND
from cskeras.inference import device, tiling
from cskeras.inference.tiling import Tiling

COMPILING_BACKENDS = ["tensorflow", "jax"]


@pytest.fixture
def transfers(monkeypatch):
    """The input shapes and the output shape of each compiled call, and any other tensor read."""
    records = []
    compile_inference, convert_to_numpy = BACKEND.compile_inference, keras.ops.convert_to_numpy

    def compile_recording(function, variables):
        compiled = compile_inference(function, variables)

        def run_compiled(*inputs):
            outputs = compiled(*inputs)
            records.append(([array.shape for array in inputs], outputs.shape))
            return outputs

        return run_compiled

    def convert_recording(tensor):
        if len(tensor.shape) > 2:  # the sampling's weights are read for its fingerprint
            records.append(tensor.shape)
        return convert_to_numpy(tensor)

    monkeypatch.setattr(BACKEND, "compile_inference", compile_recording)
    monkeypatch.setattr(keras.ops, "convert_to_numpy", convert_recording)
    return records


@pytest.fixture
def sda():
    return cskeras.SDA(0.25, 4, channels=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["csformer-r10", "sda-r25", "unrolled-tiny", "unrolled-any"])
def test_known_outputs_take_one_transfer_each_way(name, transfers):
    model, known = zoo.load(name), np.load(zoo.locate(name) / "known.npz")
    model.restore_on_device = True
    measurements = replace(model.measure(known["image"]), values=known["values"])
    transfers.clear()
    np.testing.assert_allclose(model.reconstruct(measurements), known["restored"], atol=1e-4)
    assert transfers == [([(1, *known["values"].shape)], (1, *np.atleast_3d(known["image"]).shape))]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        slow_on(COMPILING_BACKENDS, "csformer", {"stride": 48}),
        ("sda", {}),
        ("sda-nonlinear-grey", {}),
        slow_on(COMPILING_BACKENDS, "unrolled", {}),
        slow_on(COMPILING_BACKENDS, "unrolled-any", {"noise": 0.1}),
    ],
)
def test_batch_with_partial_blocks_matches_the_tiles(name, options, transfers, monkeypatch):
    model = get_shared_model(name).copy()
    batch = model.measure_batch([PHOTO[:70, :37], PHOTO[100:170, 200:237]])
    expected = model.reconstruct_batch(batch, **options)
    transfers.clear()
    monkeypatch.setattr(hardware, "list_accelerators", lambda: ["GPU"])
    np.testing.assert_allclose(model.reconstruct_batch(batch, **options), expected, atol=1e-4)
    assert len(transfers) == 1
    if "noise" in options:  # another level needs no compilation
        monkeypatch.delattr(BACKEND, "compile_inference")
        assert not np.allclose(model.reconstruct_batch(batch, noise=0), expected, atol=1e-3)
        assert len(transfers) == 2


@pytest.mark.parametrize(("shape", "stride"), [((1, 9), 4), ((8, 4), 4), ((9, 11), 1)])
def test_tiling_gives_the_same_result_for_tensors(shape, stride, monkeypatch):
    def decode(tiles):
        xp = cskeras.backend.get_array_namespace(tiles)
        return xp.repeat(xp.repeat(xp.cumsum(tiles, axis=1), 2, axis=1), 2, axis=2)

    monkeypatch.setattr(tiling, "MAX_TENSOR_TILES", 5)
    values = np.random.default_rng(0).random((2, *shape, 1), "float32")
    plan = Tiling(4, stride, np.arange(1, 9), batch_size=3)
    actual = BACKEND.compile_inference(lambda x: plan.decode(decode, x, 1), [])(values)
    np.testing.assert_allclose(actual, plan.decode(decode, values, 1), atol=1e-5)


def test_changed_patterns_reach_the_projection(sda):
    sda.restore_on_device = True
    sda.reconstruct(sda.measure(GREY[:7, :7]))
    other = cskeras.SDA(0.25, 4, channels=1, seed=1)
    sda.set_weights(other.get_weights())
    measurements = other.measure(GREY[100:107, 200:207])
    np.testing.assert_allclose(
        sda.reconstruct(measurements), other.reconstruct(measurements), atol=1e-5
    )


@pytest.mark.parametrize("method_name", ["restore", "restore_batch"])
def test_an_overridden_array_method_is_not_bypassed(sda, method_name):
    measurements = sda.measure(GREY[100:108, 200:208])
    expected, method = 1 - sda.reconstruct(measurements), getattr(sda, method_name)
    sda.restore_on_device = True
    setattr(sda, method_name, lambda values, size: 1 - method(values, size))
    for actual in sda.reconstruct_batch([measurements] * 2):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("message", ["RESOURCE_EXHAUSTED: 9 GB", "MPS backend out of memory"])
def test_an_image_too_large_for_the_device_is_tiled(sda, message, monkeypatch):
    def fail_allocation(*arguments):
        attempts.append(arguments)
        raise RuntimeError(message)

    attempts, measurements = [], sda.measure(GREY[:8, :8])
    expected = sda.reconstruct(measurements)
    sda.restore_on_device = True
    monkeypatch.setattr(cskeras.SDA, "make_restore_function", fail_allocation)
    for _ in range(2):
        np.testing.assert_allclose(sda.reconstruct(measurements), expected, atol=1e-6)
    assert len(attempts) == 1
    message = "another error"
    with pytest.raises(RuntimeError, match=message):
        sda.reconstruct(sda.measure(GREY[:4, :4]))


@pytest.mark.skipif(not BACKEND.uses_xla, reason="nothing is compiled")
def test_only_the_first_and_the_recurring_sizes_are_compiled(sda, transfers, monkeypatch):
    monkeypatch.setattr(hardware, "list_accelerators", lambda: ["GPU"])
    monkeypatch.setattr(device, "MAX_IMMEDIATE_SHAPES", 1)
    monkeypatch.setattr(device, "MIN_RECURRENCES", 2)
    for side in (4, 8, 8):
        sda.reconstruct(sda.measure(GREY[:side, :side]))
    assert [output_shape[:2] for _, output_shape in transfers] == [(1, 4), (4, 32), (1, 8)]
