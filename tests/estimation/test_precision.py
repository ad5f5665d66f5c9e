"""Samplings request full float32 products, which JAX does not use by default on accelerators."""

import keras
import numpy as np
import pytest

from cskeras import BlockSampling
from cskeras.estimation.linear import get_operator
from cskeras.estimation.lmmse import solve_lmmse
from cskeras.estimation.noise import estimate_noise_variance

pytestmark = pytest.mark.skipif(keras.backend.backend() != "jax", reason="inspects a JAX trace")


@pytest.mark.parametrize(
    "make_sampling", [BlockSampling.binary, BlockSampling.hadamard, BlockSampling.fourier]
)
def test_every_product_of_a_linear_estimate_has_the_highest_precision(make_sampling):
    import jax

    sampling = make_sampling(0.25, 8)

    def estimate_images(images):
        operator = get_operator(sampling)
        coefficients = operator.compute_coefficients(sampling(images))
        return solve_lmmse(operator, coefficients, estimate_noise_variance(operator, coefficients))

    trace = str(jax.make_jaxpr(estimate_images)(np.zeros((1, 16, 16, 1), "float32")))
    assert trace.count("dot_general") == trace.count("precision=(Precision.HIGHEST") > 0
