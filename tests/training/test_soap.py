from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import pytest

from cskeras import hardware
from cskeras.training import soap
from cskeras.training.soap import Refresh, Soap


@pytest.mark.parametrize(("max_size", "accelerators"), [(8, []), (12, []), (12, ["GPU"])])
def test_refresh_speeds_up_an_ill_conditioned_problem(max_size, accelerators, monkeypatch):
    monkeypatch.setattr(hardware, "list_accelerators", lambda: accelerators)
    monkeypatch.setattr(soap, "MAX_ROTATED_SIZE", max_size)
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 0.01, 8)[:, None] * np.linalg.qr(rng.normal(size=(8, 8))).Q
    x = (rng.normal(size=(64, 8)) @ mixing).astype("float32")
    expected = rng.normal(size=(8, 12)).astype("float32")
    y = x @ expected

    def compute_error(callbacks):
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(12, None, False, "zeros")])
        model.compile(Soap(0.05), "mse")
        model.fit(np.tile(x, (150, 1)), np.tile(y, (150, 1)), 64, 1, 0, callbacks, shuffle=False)
        return np.mean((model.get_weights()[0] - expected) ** 2)

    assert compute_error([Refresh()]) < compute_error([]) / 10


@pytest.mark.parametrize(
    ("accelerators", "expected"),
    [([], [10, 20, 30, 40, 80, 120]), (["GPU"], [10, 20, 30, 80, 120])],
)
def test_an_accelerator_gets_eigenbases_one_refresh_late(accelerators, expected, monkeypatch):
    monkeypatch.setattr(hardware, "list_accelerators", lambda: accelerators)
    optimizer = mock.Mock(["refresh", "read_covariances"])
    optimizer.read_covariances.return_value = []
    callback = Refresh()
    callback.set_model(SimpleNamespace(optimizer=optimizer, steps_per_execution=10))
    callback.on_train_begin()
    for batch in range(12):
        callback.on_train_batch_end(batch)
    assert [call.args[0] for call in optimizer.refresh.call_args_list] == expected
