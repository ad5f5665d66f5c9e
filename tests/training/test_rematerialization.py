import keras
import numpy as np
import pytest

from cskeras import CSformer
from cskeras.layers import rematerialization, transformer
from cskeras.layers.rematerialization import apply_rematerialized


class DenseStack(keras.Model):
    def __init__(self, window_count):
        super().__init__()
        self.window_count = window_count
        self.stack = [keras.layers.Dense(3, "tanh") for _ in range(3)]
        for layer in self.stack:
            layer.build((None, 2, 3))

    def call(self, tokens):
        tokens = self.stack[0](tokens)
        if self.window_count:
            return apply_rematerialized(self.stack[1:], tokens, self.window_count)
        return self.stack[2](self.stack[1](tokens))


@pytest.mark.parametrize("window_count", [1, 4])
def test_rematerialization_leaves_the_gradients_unchanged(window_count):
    inputs, targets = np.random.default_rng(0).normal(size=(2, 8, 2, 3)).astype("float32")
    expected, actual = DenseStack(None), DenseStack(window_count)
    actual.set_weights(expected.get_weights())
    for model in (expected, actual):
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.train_on_batch(inputs, targets)
    for pair in zip(actual.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_csformer_rematerializes_only_in_training_on_a_large_batch(monkeypatch):
    window_counts = []

    def record_call(layers, tokens, window_count):
        window_counts.append(window_count)
        return tokens

    monkeypatch.setattr(transformer, "apply_rematerialized", record_call)
    model = CSformer(width=8, depth=1, frozen_statistics=True)
    batch = np.zeros((1, 64, 64, 1), "float32")
    for training, max_patches, expected in (
        (False, 0, []),
        (True, 1, []),
        (True, 0, [1, 4, 16, 64]),
    ):
        monkeypatch.setattr(rematerialization, "MAX_STORED_PATCHES", max_patches)
        model(batch, training=training)
        assert sorted(set(window_counts)) == expected
