"""Files stored by release 0.1.0 open with the same outputs. See fixtures/released/README.md."""

import json

import keras
import numpy as np
import pytest
from support import FIXTURES

from cskeras import Measurements, metrics, zoo

RELEASED = FIXTURES / "released"
IMAGE = np.load(RELEASED / "image.npy")
EXPECTED_IMAGES = dict(np.load(RELEASED / "models" / "expected.npz"))
EXPECTED_PSNR = json.loads((RELEASED / "measurements" / "psnr.json").read_text())
PSNR_TOLERANCE = 0.2  # dB that retrained weights may lose on this one image
pytestmark = pytest.mark.usefixtures("eager_execution")


def assert_measurements_match(model, image, stored):
    measured = model.measure(image)
    assert measured.fingerprint == stored.fingerprint
    np.testing.assert_allclose(measured.values, stored.values, rtol=1e-5, atol=1e-4)


def assert_outputs_match(model, name):
    stored = Measurements.load(RELEASED / "models" / f"{name}.npz")
    assert_measurements_match(model, IMAGE[..., 1], stored)
    error = model.reconstruct(stored) - EXPECTED_IMAGES[name]
    if name == "unrolled-any":
        assert np.sqrt(np.mean(error**2)) < 0.01
    else:
        assert np.abs(error).max() < 1e-3


@pytest.mark.parametrize("name", EXPECTED_IMAGES)
def test_keras_file_keeps_its_outputs(name):
    assert_outputs_match(keras.saving.load_model(RELEASED / "models" / f"{name}.keras"), name)


@pytest.mark.parametrize("name", sorted(EXPECTED_IMAGES.keys() - {"sda-patterns"}))
def test_preset_keeps_its_outputs(name):
    assert_outputs_match(zoo.load(RELEASED / "models" / name), name)


def test_preset_saved_without_a_weight_is_rejected():
    with pytest.raises(ValueError, match="'components/basis' is missing"):
        zoo.load(RELEASED / "models" / "sda-patterns")


@pytest.mark.parametrize(
    "name",  # a full-size CSformer takes seconds to build and run
    [pytest.param(n, marks=pytest.mark.slow) if "csformer" in n else n for n in EXPECTED_PSNR],
)
def test_shipped_preset_decodes_stored_measurements(name):
    stored = Measurements.load(RELEASED / "measurements" / f"{name}.npz")
    model = zoo.load(stored.preset, ratio=stored.nominal_ratio)
    assert_measurements_match(model, IMAGE, stored)
    assert metrics.psnr(IMAGE, model.reconstruct(stored)) > EXPECTED_PSNR[name] - PSNR_TOLERANCE
