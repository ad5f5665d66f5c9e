import numpy as np
import pytest
from support import make_crops, run_python, tensorflow_only

from cskeras import export, zoo
from cskeras.cli import main

pytestmark = [pytest.mark.slow, tensorflow_only]

PLAIN_TENSORFLOW = """
import sys, numpy as np, tensorflow as tf
decoder = tf.saved_model.load("decoder")
np.save("restored.npy", decoder.serve(np.load("values.npy")))
assert "cskeras" not in sys.modules
"""


@pytest.mark.parametrize("name", ["csformer-r10", "sda-r25", "unrolled-tiny", "unrolled-any"])
def test_exports_match_reconstruct(name, tmp_path):
    import onnxruntime

    model = zoo.load(name)
    measured = [
        model.measure(x[:64]) for x in make_crops(2, 128, colour=model.sampling.channels == 3)
    ]
    values = np.stack([y.values for y in measured])
    expected = [model.reconstruct(y) for y in measured]
    for target in ("decoder.onnx", "decoder"):
        assert not main(
            ["export", "--model", name, "-o", str(tmp_path / target), "--size", "64", "128"]
        )

    session = onnxruntime.InferenceSession(tmp_path / "decoder.onnx")
    np.testing.assert_allclose(session.run(None, {"measurements": values})[0], expected, atol=1e-4)
    np.save(tmp_path / "values.npy", values)
    run_python("-c", PLAIN_TENSORFLOW, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "restored.npy"), expected, atol=1e-4)


def test_size_of_partial_tiles_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="multiple of 16"):
        export(zoo.load("sda-r25"), tmp_path / "decoder.onnx", (100, 100))


def test_suffix_of_another_format_is_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"suffix \.tflite"):
        export(zoo.load("sda-r25"), tmp_path / "decoder.tflite")
