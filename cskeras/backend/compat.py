"""Every use of Keras' private API. tests/backend/test_compat.py fails if Keras changes it."""

from typing import Any

import keras

from cskeras import backend
from cskeras.types import Config, Size, Tensor

# Attributes that `compile`, `fit` and `predict` set on a model.
TRAINER_ATTRIBUTES = frozenset(
    {"built", "compiled", "history", "loss", "optimizer", "steps_per_execution", "training"}
    | {"train_function", "test_function", "predict_function"}
    | {"stop_training", "stop_evaluating", "stop_predicting"}
    | {"_compile_loss", "_compile_metrics", "_loss_tracker", "_torch_params"}
)
# Private attributes that define what a layer computes. PyTorch keeps sublayers in `_modules`.
STRUCTURE_ATTRIBUTES = frozenset(
    {"_dtype_policy", "_layers", "_modules", "_trainable_variables", "_non_trainable_variables"}
)


def get_stored_value(variable: keras.Variable) -> Tensor:
    """Return the backend's own value of `variable`, ignoring autocast and stateless scopes."""
    return variable._value


def list_sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """List the direct sublayers of `layer`."""
    return layer._layers


def list_seed_variables(layer: keras.Layer) -> list[keras.Variable]:
    """List the states of the seed generators in `layer`, which Keras marks only by their path."""
    return [variable for variable in layer.variables if "seed_generator" in variable.path]


def get_variable_index(optimizer: keras.Optimizer, variable: keras.Variable) -> int:
    """Return the index of `variable` in the list that `optimizer` was built with."""
    return optimizer._get_variable_index(variable)


def is_validating_in_fit(evaluate_options: Config) -> bool:
    """Return whether these keyword arguments of `evaluate` come from `fit`."""
    return bool(evaluate_options.get("_use_cached_eval_dataset"))


class PatchedModel(keras.Model):
    """A model with workarounds for Keras' trainers."""

    def get_example_batch(self) -> Tensor:
        """Return a symbolic batch that the model accepts, as both input and target."""
        raise NotImplementedError

    def on_build_end(self) -> None:
        """Run after each call of the outermost `build`."""

    def _post_build(self) -> None:
        super()._post_build()
        self.on_build_end()

    def build_loss_and_metrics(self, batch_shape: Size) -> None:
        """Build them now. `fit` would take an execution's batches for that, and drop some."""
        self._symbolic_build(data_batch=(keras.KerasTensor(batch_shape),) * 2)

    def restore_trainer_state(self) -> None:
        """Copy weights back from the JAX trainer. After a failure, Keras does so only in `fit`."""
        if keras.backend.backend() == "jax":
            self.jax_state_sync()

    def compute_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        logs = super().compute_metrics(*args, **kwargs)
        if keras.backend.backend() == "tensorflow" and backend.BACKEND.get_host_count() > 1:
            # Keras averages workers' logs along their first axis, which a scalar lacks.
            return {name: keras.ops.reshape(value, (1,)) for name, value in logs.items()}
        return logs

    def _purge_model_variables(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing. On JAX, Keras would lose the weights if the next batch failed to load."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        if keras.backend.backend() == "tensorflow":
            # Under tf.distribute, Keras builds the loss and metrics from a batch of the data. That
            # consumes the batch, and fails on several workers.
            iterator, data_batch = None, (self.get_example_batch(),) * 2
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)
