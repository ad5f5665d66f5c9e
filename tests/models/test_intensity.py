import numpy as np
import pytest

from cskeras.models.intensity import normalize_measurements

VALUES = np.random.default_rng(0).normal(size=(2, 3, 4, 10)).astype("float32")
RESPONSES = np.random.default_rng(1).normal(size=(3, 10)).astype("float32")


def test_offset_is_least_squares_and_the_result_has_unit_rms():
    normalized, offset, scale = normalize_measurements(VALUES, RESPONSES)
    expected_offset = VALUES @ np.linalg.pinv(RESPONSES)
    np.testing.assert_allclose(offset, expected_offset, atol=1e-5)
    np.testing.assert_allclose(np.mean(normalized**2, 3), 1, atol=1e-5)
    np.testing.assert_allclose(scale * normalized + offset @ RESPONSES, VALUES, atol=1e-5)


@pytest.mark.parametrize("responses", [0 * RESPONSES, RESPONSES[[0, 0, 0]]], ids=["zero", "equal"])
def test_singular_responses_give_a_bounded_offset(responses):
    normalized, offset, scale = normalize_measurements(VALUES, responses)
    assert np.abs(offset).max() < 10
    np.testing.assert_allclose(scale * normalized + offset @ responses, VALUES, atol=1e-5)


def test_zero_measurements_stay_zero():
    normalized, offset, _ = normalize_measurements(0 * VALUES, RESPONSES)
    assert not normalized.any() and not offset.any()
