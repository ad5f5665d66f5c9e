"""The TensorFlow backend."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cskeras.backend import cpu
from cskeras.backend.base import (
    MIN_ONEDNN_BATCH_SIZE,
    Accelerator,
    Backend,
    TensorFunction,
    Variables,
)
from cskeras.backend.compat import get_stored_value
from cskeras.types import Array, Tensor

ONEDNN_FLAGS = cpu.BFLOAT16_FLAGS | {"avx512_vnni", "avx_vnni"}  # these enable it by default
VARIABLE_WRITE_METHODS = (
    *("assign", "assign_add", "assign_sub", "scatter_update", "scatter_add", "scatter_sub"),
    "_restore_from_tensors",  # tf.train.Checkpoint
)

_precision_lock = threading.Lock()
_saved_precisions: list[bool] = []


class TensorFlowBackend(Backend):
    name = "tensorflow"
    supports_export = True
    _cache_directory: Path | None = None

    def list_accelerators(self) -> list[Accelerator]:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return [
            Accelerator(gpu.get("device_name", "GPU"), gpu.get("compute_capability", (0,))[0])
            for gpu in gpus
        ]

    def get_gpu_install_advice(self) -> str | None:
        if tf.config.list_physical_devices("GPU"):
            return None
        return (
            'On Linux or WSL, run: pip install "tensorflow[and-cuda]". Set '
            "TF_CPP_MIN_LOG_LEVEL=0 for TensorFlow's own log."
        )

    def uses_onednn(self) -> bool:
        default = "1" if cpu.has_any_flag(ONEDNN_FLAGS) else "0"
        return not self.list_accelerators() and os.getenv("TF_ENABLE_ONEDNN_OPTS", default) == "1"

    def get_host_count(self) -> int:
        resolver = tf.distribute.get_strategy().cluster_resolver
        jobs = resolver.cluster_spec().as_dict() if resolver else {}
        return len(jobs.get("chief", []) + jobs.get("worker", [])) or 1

    @contextmanager
    def distribution_scope(self) -> Iterator[int]:
        needs_strategy = len(self.list_accelerators()) > 1 and not tf.distribute.has_strategy()
        with _get_mirrored_strategy().scope() if needs_strategy else nullcontext():
            yield tf.distribute.get_strategy().num_replicas_in_sync

    def should_compile_training(self, batch_size: int, replica_count: int) -> bool:
        # XLA cannot compile across devices, and its CPU kernels are slower than oneDNN's.
        return replica_count == 1 and (not self.uses_onednn() or batch_size < MIN_ONEDNN_BATCH_SIZE)

    def add_bias(self, maps: Tensor, bias: Tensor) -> Tensor:
        return tf.nn.bias_add(maps, bias)

    def gelu(self, inputs: Tensor) -> Tensor:
        # TensorFlow's own uses erfc, which ONNX lacks.
        return inputs * (0.5 + 0.5 * keras.ops.erf(inputs * 2**-0.5))

    def map_rematerialized(
        self, function: TensorFunction, groups: Tensor, weights: Variables
    ) -> Tensor:
        # `tf.recompute_grad` cannot capture variables in a loop.
        @tf.custom_gradient
        def forward(inputs: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
            def backward(upstream: Tensor, variables: Sequence[Tensor] | None = None) -> Tensor:
                def differentiate(pair: tuple[Tensor, Tensor]) -> list[Tensor]:
                    with tf.GradientTape() as tape:
                        tape.watch(pair[0])
                        output = function(pair[0])
                    sources = [pair[0], *(variables or ())]
                    gradients = tape.gradient(
                        output, sources, pair[1], unconnected_gradients="zero"
                    )
                    return [tf.convert_to_tensor(gradient) for gradient in gradients]

                dtypes = [source.dtype for source in (inputs, *(variables or ()))]
                input_gradient, *stacked = tf.map_fn(
                    differentiate,
                    (inputs, upstream),
                    parallel_iterations=1,
                    fn_output_signature=dtypes,
                )
                summed = [tf.reduce_sum(gradient, axis=0) for gradient in stacked]
                return (input_gradient, summed) if variables else input_gradient

            return tf.stop_gradient(tf.map_fn(function, inputs, parallel_iterations=1)), backward

        return forward(groups)

    def trace_once(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return tf.function(function, autograph=False)

    def enable_compilation_cache(self, directory: Path) -> None:
        self._cache_directory, flags = directory, os.getenv("TF_XLA_FLAGS", "")
        os.environ["TF_XLA_FLAGS"] = f'--tf_xla_persistent_cache_directory="{directory}" {flags}'

    def compile_inference(
        self, function: Callable[..., Tensor], variables: Variables
    ) -> Callable[..., Array]:
        compiled = tf.function(function, jit_compile=True, autograph=False)

        def run_compiled(*inputs: Array) -> Array:
            try:
                with _disable_tensor_float32():
                    return compiled(*inputs).numpy()
            except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as error:
                if self._cache_directory is None:
                    raise
                shutil.rmtree(self._cache_directory, ignore_errors=True)
                raise OSError(
                    f"The cache of compiled programs in {self._cache_directory} was corrupt, and "
                    "has been deleted. Repeat the command."
                ) from error

        return run_compiled

    def compile_for_any_size(self, function: Callable[..., Tensor]) -> Callable[..., list[Array]]:
        def get_spec(array: Array) -> tf.TensorSpec:
            shape = (None,) * (array.ndim - 1) + array.shape[-1:]
            return tf.TensorSpec(shape, array.dtype)

        graphs: list[Callable[..., Any]] = []
        lock = threading.Lock()

        def run_graph(*inputs: Array) -> list[Array]:
            # A concrete graph avoids tf.function's dispatch, which takes as long as a small tile.
            with lock:
                if not graphs:
                    graphs.append(tf.compat.v1.wrap_function(function, list(map(get_spec, inputs))))
            outputs = graphs[0](*map(tf.convert_to_tensor, inputs))
            return list(map(np.asarray, outputs))  # read-only views; `numpy()` would copy

        return run_graph

    def compile_variable_reader(self, variables: Variables) -> Callable[[], Array]:
        def concatenate_values() -> Tensor:
            vectors = [tf.reshape(variable.value, [-1]) for variable in variables]
            return tf.cast(tf.concat(vectors, axis=0), "float32")

        graph = tf.function(concatenate_values, autograph=False).get_concrete_function()
        return lambda: graph().numpy()

    def read_variable(self, variable: keras.Variable) -> Array | None:
        with tf.init_scope():
            return get_stored_value(variable).numpy()

    def watch_variables(self, variables: Variables) -> Callable[[], object]:
        version, is_written_by_graph = object(), False

        def record_write(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            nonlocal version, is_written_by_graph
            version = object()
            is_written_by_graph |= not tf.executing_eagerly()  # a graph may run at any later time
            return method(*args, **kwargs)

        # TensorFlow has no version counter, and optimizers bypass `keras.Variable.assign`.
        for value in map(get_stored_value, variables):
            for replica in getattr(value, "values", [value]):
                for name in VARIABLE_WRITE_METHODS:
                    setattr(replica, name, partial(record_write, getattr(replica, name)))
        return lambda: object() if is_written_by_graph else version


@contextmanager
def _disable_tensor_float32() -> Iterator[None]:
    """Keep a GPU from rounding factors to 10 bits, which XLA decides when it compiles.

    The setting is global, so it is restored when the last thread leaves the block.
    """
    config = tf.config.experimental
    with _precision_lock:
        _saved_precisions.append(config.tensor_float_32_execution_enabled())
        config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _precision_lock:
            config.enable_tensor_float_32_execution(_saved_precisions.pop())


@cache
def _get_mirrored_strategy() -> tf.distribute.MirroredStrategy:
    """Return the process's one strategy. A second would reuse the first one's collective keys."""
    return tf.distribute.MirroredStrategy()


BACKEND = TensorFlowBackend()
