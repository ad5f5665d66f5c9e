"""CPU features, the thread pool and the allocator."""

import ctypes
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from cskeras import backend

BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def get_cpu_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def has_any_flag(flags: set[str]) -> bool:
    """Return whether the CPU has one of these Linux feature `flags`."""
    return not flags.isdisjoint(read_cpu_field("flags").split())


@cache
def read_cpu_field(name: str) -> str:
    """Return the field `name` of /proc/cpuinfo, or "" if there is none."""
    path = Path("/proc/cpuinfo")
    match = re.search(rf"^{name}\s*: (.*)", path.read_text() if path.exists() else "", re.MULTILINE)
    return match[1] if match else ""


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map` on several cores, which the backends' own threads use poorly for small operations."""
    if min(len(items), get_cpu_count()) < 2:
        return map(function, items)
    return _get_thread_pool(os.getpid()).map(function, items)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Keep threads alive, since oneDNN caches kernels per thread. A fork needs its own pool."""
    return ThreadPoolExecutor(min(get_cpu_count(), backend.BACKEND.max_thread_count))


def keep_freed_memory() -> None:
    """Make glibc reuse this process's freed memory instead of returning it to the system.

    A training step on a CPU otherwise spends a third of its time on page faults. It takes effect
    only before the backend's threads start, that is, before the first tensor is created.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


@cache
def warm_up_allocator() -> None:
    """Allocate and free 31 MB, which removes page faults worth a fifth of a reconstruction's time.

    glibc reuses blocks up to the size of the largest that it has seen freed, to a limit of 32 MB.
    """
    np.empty(31 << 20, "uint8")
