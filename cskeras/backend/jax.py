"""The JAX backend."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import jax
import keras
import numpy as np

from cskeras.backend.base import Accelerator, Backend, Variables
from cskeras.backend.compat import get_stored_value
from cskeras.types import Array, Tensor


class JaxBackend(Backend):
    name = "jax"
    tile_alignment = 16

    def list_accelerators(self) -> list[Accelerator]:
        devices = [device for device in jax.devices() if device.platform != "cpu"]
        # "8.6" for CUDA, "gfx90a" for ROCm, and absent on a TPU.
        majors = (getattr(d, "compute_capability", "").partition(".")[0] for d in devices)
        return [
            Accelerator(device.device_kind, int(major) if major.isdigit() else 0)
            for device, major in zip(devices, majors, strict=True)
        ]

    def get_host_count(self) -> int:
        return jax.process_count()

    @contextmanager
    def distribution_scope(self) -> Iterator[int]:
        distribution = keras.distribution.distribution()
        if distribution is None and len(self.list_accelerators()) > 1:
            distribution = keras.distribution.DataParallel()
        with distribution.scope() if distribution else nullcontext():
            yield distribution.device_mesh.devices.size if distribution else 1

    def full_precision_scope(self) -> AbstractContextManager[None]:
        return jax.default_matmul_precision("highest")

    def trace_once(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return jax.jit(function)

    def enable_compilation_cache(self, directory: Path) -> None:
        if jax.config.jax_compilation_cache_dir is None:
            jax.config.update("jax_compilation_cache_dir", str(directory))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def compile_inference(
        self, function: Callable[..., Tensor], variables: Variables
    ) -> Callable[..., Array]:
        def run_stateless(values: list[Tensor], *inputs: Tensor) -> list[Tensor]:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return [function(*inputs)]

        compiled = self.compile_for_any_size(run_stateless)
        return lambda *inputs: compiled([variable.value for variable in variables], *inputs)[0]

    def compile_for_any_size(self, function: Callable[..., Tensor]) -> Callable[..., list[Array]]:
        compiled = jax.jit(jax.default_matmul_precision("highest")(function))
        return lambda *inputs: [np.asarray(output) for output in compiled(*inputs)]

    def watch_variables(self, variables: Variables) -> Callable[[], object]:
        def get_array_ids() -> object:
            arrays = list(map(get_stored_value, variables))
            return list(map(id, arrays)), arrays  # the references prevent the reuse of an id

        return get_array_ids


BACKEND = JaxBackend()
