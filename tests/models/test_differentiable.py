"""The sampling, its adjoint, `decode` and the whole model are parts of a larger Keras model."""

import keras
import numpy as np
import pytest
from support import SMALL_MODELS, make_crops, perturb_weights, run_forward, slow_on

from cskeras import Unrolled
from cskeras.backend import BACKEND

SIZE = (18, 27)
BATCH = make_crops(2, 27)[:, : SIZE[0]]
FACTORIES = SMALL_MODELS | {"unrolled": lambda: Unrolled(0.1, 4, 1, train_all_ratios=False)}
RUNS_EAGERLY = BACKEND.name != "jax"  # which would compile each operation alone
# Only PyTorch differentiates a CSformer in under a few seconds.
CSFORMER = slow_on(["tensorflow", "jax"], "csformer")
NAMES = [CSFORMER, "sda", slow_on(["jax"], "unrolled"), slow_on(["jax"], "unrolled-any")]


class Pipeline(keras.Model):
    """Returns Φᵀy and decode(y), for the measurements y of the images times a learned gain."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.gain = self.add_weight((), "ones")
        self.built = True

    def call(self, images):
        values = self.model.sampling(self.gain * images)
        size = tuple(images.shape[1:])
        outputs = self.model.sampling.adjoint(values, size), self.model.decode(values, size=size)
        return keras.ops.stack(outputs, axis=1)


@pytest.mark.parametrize("name", NAMES)
def test_gradient_through_sampling_adjoint_and_decode_matches_finite_differences(name):
    model = perturb_weights(FACTORIES[name]())
    model.trainable = False
    images = np.repeat(BATCH, model.sampling.channels or 1, axis=-1)
    pipeline, step = Pipeline(model), 0.01
    scaled = np.concatenate([images, (1 + step) * images, (1 - step) * images])
    outputs, above, below = np.split(run_forward(pipeline, scaled), 3)
    adjoint = model.sampling.adjoint(model.sampling.measure(images[0]), images.shape[1:])
    np.testing.assert_allclose(outputs[0, 0], adjoint, rtol=1e-4, atol=1e-4)

    # Each output has a weight that makes its derivative about 1, so both are tested.
    weights = np.zeros_like(outputs) + 1 / outputs.mean(axis=(0, 2, 3, 4), keepdims=True)
    pipeline.compile(
        keras.optimizers.SGD(1.0), lambda y, x: keras.ops.mean(y * x), run_eagerly=RUNS_EAGERLY
    )
    pipeline.train_on_batch(images, weights)
    expected = np.mean(weights * (above - below)) / (2 * step)
    assert 1 - pipeline.gain.numpy() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", NAMES)
def test_frozen_model_is_a_layer_of_a_functional_model(name, tmp_path):
    inner = perturb_weights(FACTORIES[name]())
    inner.trainable = False
    inputs = keras.Input((*SIZE, 1))
    prefilter = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(0.5))
    outer = keras.Model(inputs, inner(prefilter(inputs)))
    initial_weights = inner.get_weights()
    outer.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=RUNS_EAGERLY)
    losses = outer.fit(BATCH, BATCH, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    np.testing.assert_equal(inner.get_weights(), initial_weights)

    outer.save(tmp_path / "outer.keras")
    loaded = keras.saving.load_model(tmp_path / "outer.keras")
    assert len(loaded.trainable_weights) == len(prefilter.weights)
    np.testing.assert_allclose(run_forward(loaded, BATCH), run_forward(outer, BATCH), atol=1e-5)
