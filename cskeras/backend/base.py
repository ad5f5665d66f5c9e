"""The interface that each backend module implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from cskeras.backend.compat import get_stored_value
from cskeras.types import Array, Tensor

# Without AVX-512, TensorFlow 2.22 gives a batch of one a oneDNN kernel that is 2,000 times slower.
MIN_ONEDNN_BATCH_SIZE = 2

type Variables = Sequence[keras.Variable]
type TensorFunction = Callable[[Tensor], Tensor]


class Accelerator(NamedTuple):
    """A GPU or TPU. `capability` is CUDA's major compute capability, or 0 without CUDA."""

    name: str
    capability: int


class Backend(ABC):
    """What Keras leaves to each backend. A method with a body is the portable default.

    Attributes:
        name: The value of `KERAS_BACKEND`.
        uses_xla: Whether `compile_inference` compiles, once for each input shape.
        tile_alignment: Tile sides are rounded up to a multiple of this, to limit recompilation.
        max_thread_count: The most threads that should call the backend at once.
        supports_export: Whether Keras exports ONNX and SavedModel from this backend.
    """

    name: str
    uses_xla = True
    tile_alignment = 2
    max_thread_count = 8
    supports_export = False

    @abstractmethod
    def list_accelerators(self) -> list[Accelerator]:
        """List the GPUs or TPUs that the backend will use."""

    def get_gpu_install_advice(self) -> str | None:
        """Return how to enable CUDA if the backend finds no GPU and does not say so itself."""
        return None

    def uses_onednn(self) -> bool:
        """Return whether the backend runs on the CPU with oneDNN's kernels."""
        return False

    def get_host_count(self) -> int:
        """Return the number of processes that train together."""
        return 1

    def distribution_scope(self) -> AbstractContextManager[int]:
        """Split batches over this host's accelerators, and yield the replica count.

        A `keras.distribution` or `tf.distribute` strategy that is already active is kept.
        """
        return nullcontext(1)

    def should_compile_training(self, batch_size: int, replica_count: int) -> bool:
        """Return whether a training step is faster with `jit_compile=True`."""
        return self.uses_xla

    def full_precision_scope(self) -> AbstractContextManager[None]:
        """Keep the factors of matrix products in float32 on an accelerator."""
        return nullcontext()

    def add_bias(self, maps: Tensor, bias: Tensor) -> Tensor:
        """Add `bias` along the last axis, in the form that fuses with a convolution."""
        return maps + bias

    def gelu(self, inputs: Tensor) -> Tensor:
        """Compute the exact GELU."""
        return ops.gelu(inputs, approximate=False)

    def apply_dense(self, layer: keras.layers.Dense, inputs: Tensor) -> Tensor:
        """Apply an unmodified `layer` that has no activation, for inference."""
        return layer(inputs)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Compute softmax(QKᵀ/√d + bias) V, for inputs (N, heads, tokens, d)."""
        scores = ops.einsum("nhqd,nhkd->nhqk", query * query.shape[-1] ** -0.5, key) + bias
        if scores.dtype != "float32":
            return ops.matmul(ops.softmax(scores), value)
        # XLA is faster if it normalizes the smaller product.
        weights = ops.exp(scores - ops.stop_gradient(ops.max(scores, axis=-1, keepdims=True)))
        return ops.matmul(weights, value) / ops.sum(weights, axis=-1, keepdims=True)

    def map_rematerialized(
        self, function: TensorFunction, groups: Tensor, weights: Variables
    ) -> Tensor:
        """Map `function`, which reads `weights`, over `groups`, and recompute it for gradients."""
        return ops.map(keras.remat(function), groups)

    def trace_once(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Wrap `function` so that its calls inside a graph share one trace."""
        return function

    def enable_compilation_cache(self, directory: Path) -> None:  # noqa: B027
        """Keep compiled programs in `directory`, for this whole process. Call it before any."""

    def is_out_of_memory(self, error: Exception) -> bool:
        """Return whether `error` is a device's failure to allocate memory."""
        # JAX and MPS have no class for it.
        return bool(re.search("resource.?exhausted|out.?of.?memory", repr(error), re.IGNORECASE))

    @abstractmethod
    def compile_inference(
        self, function: Callable[..., Tensor], variables: Variables
    ) -> Callable[..., Array]:
        """Wrap `function` to run on arrays, without gradients, on the current `variables`."""

    @abstractmethod
    def compile_for_any_size(self, function: Callable[..., Tensor]) -> Callable[..., list[Array]]:
        """Wrap a pure `function` of several tensors that returns a list, to run on arrays.

        Between calls, every dimension of an input but the last may change.
        """

    def compile_variable_reader(self, variables: Variables) -> Callable[[], Array]:
        """Return a function that concatenates the current values of `variables` as float32."""
        return lambda: np.concatenate([v.numpy() for v in variables], axis=None, dtype="float32")

    def read_variable(self, variable: keras.Variable) -> Array | None:
        """Read `variable`, even during tracing. None while Keras' JAX trainer holds the value."""
        value = get_stored_value(variable)
        return None if value is None else ops.convert_to_numpy(value)

    @abstractmethod
    def watch_variables(self, variables: Variables) -> Callable[[], object]:
        """Return a function whose results are equal only if no variable was written in between."""
