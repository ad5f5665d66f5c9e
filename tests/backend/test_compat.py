"""Each test fails if Keras changes a private name that `backend.compat` relies on."""

import inspect

import keras
import numpy as np

from cskeras.backend import BACKEND, compat, to_numpy


def test_stored_value_ignores_a_stateless_scope():
    variable = keras.Variable(np.ones(2, "float32"))
    with keras.StatelessScope([(variable, np.zeros(2, "float32"))]):
        np.testing.assert_array_equal(to_numpy(compat.get_stored_value(variable)), 1)


def test_only_direct_sublayers_are_listed():
    parent, child = keras.Layer(), keras.Layer()
    parent.child, child.grandchild = child, keras.Layer()
    assert list(compat.list_sublayers(parent)) == [child]


def test_seed_variables_are_the_generator_states():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1), keras.layers.Dropout(0.5)])
    (state,) = compat.list_seed_variables(model)
    assert state is model.layers[1].seed_generator.state


def test_variable_index_follows_the_build_order():
    optimizer, variables = keras.optimizers.SGD(), [keras.Variable(0.0) for _ in range(2)]
    optimizer.build(variables)
    assert [compat.get_variable_index(optimizer, variable) for variable in variables] == [0, 1]


def test_fit_marks_its_calls_of_evaluate():
    calls = []

    class Recorder(keras.Sequential):
        def evaluate(self, *args, **kwargs):
            calls.append(compat.is_validating_in_fit(kwargs))
            return super().evaluate(*args, **kwargs)

    model, data = Recorder([keras.Input((1,)), keras.layers.Dense(1)]), np.ones((2, 1))
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(data, data, validation_data=(data, data), verbose=0)
    model.evaluate(data, data, verbose=0)
    assert calls == [True, False]


def test_build_ends_with_the_hook():
    class Recorder(compat.PatchedModel):
        def build(self, input_shape):
            self.kernel = self.add_weight((1,))

        def on_build_end(self):
            calls.append(len(self.weights))

    calls = []
    Recorder().build((1,))
    assert calls == [1]


def test_listed_private_attributes_exist():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    names = compat.TRAINER_ATTRIBUTES | compat.STRUCTURE_ATTRIBUTES
    missing = {name for name in names if name.startswith("_") and not hasattr(model, name)}
    assert missing == (set() if BACKEND.name == "torch" else {"_modules", "_torch_params"})


def test_overridden_trainer_hooks_exist():
    source = inspect.getsource(keras.Model.fit)
    if BACKEND.name == "tensorflow":
        assert "self._maybe_symbolic_build(iterator=" in source
    elif BACKEND.name == "jax":
        assert "state_sync()" in source and callable(keras.Model.jax_state_sync)
        assert "self._purge_model_variables(" in inspect.getsource(keras.Model._get_jax_state)
    else:
        assert "self.compute_metrics(" in inspect.getsource(keras.Model.train_step)
