"""Settings that change how layers run during inference, without modifying the layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import keras
from keras import ops

from cskeras.backend import BACKEND
from cskeras.types import Tensor


@dataclass(frozen=True)
class InferenceConfig:
    """How layers compute inside `inference_scope`.

    Attributes:
        dtype: The compute dtype of layers that have a `ScopedDTypePolicy`, or None for their own.
        dense_dtype: The same, for the dense layers of a transformer.
        group_windows: Whether a `TransformerStage` runs on a few windows at a time, which needs a
            static batch size.
        is_unmodified: Whether every layer is as this package built it. A stage then traces only
            one of its layers, and dense layers use the backend's fastest kernel.
        batch_size: Tiles in each call of the decoder.
        pad_batches: Whether to pad the last batch to `batch_size`, to avoid another compilation.
    """

    dtype: str | None = None
    dense_dtype: str | None = None
    group_windows: bool = False
    is_unmodified: bool = False
    batch_size: int = 1
    pad_batches: bool = True


_CONFIG: ContextVar[InferenceConfig] = ContextVar("inference_config")


def get_inference_config() -> InferenceConfig:
    """Return the config of this thread's `inference_scope`, or the default outside one."""
    return _CONFIG.get(InferenceConfig())


@contextmanager
def inference_scope(config: InferenceConfig) -> Iterator[None]:
    """Apply `config` to the layers that this thread runs or traces inside the block."""
    token = _CONFIG.set(config)
    try:
        yield
    finally:
        _CONFIG.reset(token)


def apply_dense(layer: keras.layers.Dense, inputs: Tensor) -> Tensor:
    """Apply a dense `layer` without an activation, and return the dtype of `inputs`."""
    outputs = (
        BACKEND.apply_dense(layer, inputs)
        if get_inference_config().is_unmodified
        else layer(inputs)
    )
    return ops.cast(outputs, inputs.dtype)


@keras.saving.register_keras_serializable("cskeras")
class ScopedDTypePolicy(keras.DTypePolicy):
    """A dtype policy whose compute dtype an `inference_scope` overrides.

    Args:
        name: The policy outside a scope, such as "float32" or "mixed_float16".
        is_dense: Whether to follow `InferenceConfig.dense_dtype` rather than `dtype`.
    """

    def __init__(self, name: str, is_dense: bool = False) -> None:
        super().__init__(name)
        self.is_dense = is_dense

    @property
    def compute_dtype(self) -> str:
        config = get_inference_config()
        return (config.dense_dtype if self.is_dense else config.dtype) or super().compute_dtype
