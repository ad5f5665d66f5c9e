"""Keras' global dtype settings do not break a model."""

import keras
import numpy as np
import pytest
from support import get_shared_model, make_crops, run_forward, slow_on

IMAGE = make_crops(1, 64)[0]
# Only PyTorch runs it without compiling.
CSFORMER = slow_on(["tensorflow", "jax"], "csformer")


@pytest.fixture(scope="module", params=[CSFORMER, "unrolled", "unrolled-any"])
def reference(request):
    """Return a float32 model, the output of calling it, and its reconstruction."""
    model = get_shared_model(request.param)
    return model, run_forward(model, IMAGE[None]), model.reconstruct(model.measure(IMAGE))


@pytest.fixture
def restore_floatx():
    policy = keras.config.dtype_policy()
    yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy(policy)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")  # JAX has no float64 by default
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-4), ("float16", 0.01), ("bfloat16", 0.05)]
)
def test_outputs_are_float32_under_any_floatx(reference, dtype, tolerance, restore_floatx):
    source, expected_output, expected_image = reference
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    model = source.copy(dtype=dtype)
    output, image = run_forward(model, IMAGE[None]), model.reconstruct(model.measure(IMAGE))
    assert output.dtype == image.dtype == "float32"
    np.testing.assert_allclose(output, expected_output, atol=tolerance)
    np.testing.assert_allclose(image, expected_image, atol=tolerance)
