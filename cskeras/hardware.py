"""What this machine offers: accelerators, CPU cores and the fastest precision."""

import os
import platform
import warnings
from functools import cache
from pathlib import Path

from cskeras.backend import BACKEND, cpu
from cskeras.backend.cpu import get_cpu_count as get_cpu_count
from cskeras.backend.cpu import keep_freed_memory as keep_freed_memory

MIN_BFLOAT16_CAPABILITY = 8  # NVIDIA's compute capability: Ampere and later
# On Linux, WSL and Windows.
NVIDIA_DRIVER_FILES = (
    "/dev/nvidiactl",
    "/usr/lib/wsl/lib/libcuda.so",
    "C:/Windows/System32/nvcuda.dll",
)


def list_accelerators() -> list[str]:
    """Return the names of the GPUs or TPUs that the backend will use."""
    return [accelerator.name for accelerator in BACKEND.list_accelerators()]


@cache
def warn_if_gpu_is_unusable() -> None:
    """Warn once if an NVIDIA driver is installed but the backend finds no GPU.

    It initializes the driver, so it runs when the first model is built, not on import.
    """
    is_hidden = os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = any(Path(path).exists() for path in NVIDIA_DRIVER_FILES)
    if has_driver and not is_hidden and (advice := BACKEND.get_gpu_install_advice()):
        warnings.warn(
            f"An NVIDIA driver is installed, but {BACKEND.name} cannot use a GPU and will run on "
            f"the CPU. {advice}",
            stacklevel=2,
        )


def get_fastest_policy() -> str:
    """Return the name of the Keras dtype policy that trains fastest on this machine."""
    if devices := BACKEND.list_accelerators():
        # bfloat16 needs no loss scaling, but older GPUs lack it.
        native = all("TPU" in name or major >= MIN_BFLOAT16_CAPABILITY for name, major in devices)
        return "mixed_bfloat16" if native else "mixed_float16"
    return "mixed_bfloat16" if supports_fast_bfloat16() else "float32"


def get_batch_pixel_count() -> int:
    """Return the number of pixels that small images should total to be decoded efficiently."""
    return 1 << 22 if list_accelerators() else 1 << 18


@cache
def supports_fast_bfloat16() -> bool:
    """Return whether the backend runs on a CPU that has bfloat16, with kernels that use it."""
    return cpu.has_any_flag(cpu.BFLOAT16_FLAGS) and BACKEND.uses_onednn()


def describe() -> str:
    """Describe the hardware that the backend uses.

    Returns:
        A short text for model cards and benchmarks, such as "2 CPU cores (AMD EPYC)".
    """
    if names := list_accelerators():
        return f"{len(names)} × {names[0]}"
    count, name = get_cpu_count(), cpu.read_cpu_field("model name") or platform.machine()
    return f"{count} CPU core{'s' * (count > 1)} ({name})"
