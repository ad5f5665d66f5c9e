"""The command line's cache of compiled programs, which lasts from one command to the next."""

import hashlib
import os
import platform
import shutil
import sys
from contextlib import suppress

from cskeras.backend import BACKEND, cpu
from cskeras.io.cache import get_cache_directory

MAX_CACHE_BYTES = 500e6
MIN_FREE_BYTES = 1e9


def enable_compilation_cache() -> None:
    """Turn the cache on for this process, if there is a writable directory with free space."""
    # TensorFlow's keys omit these, and a home directory may be shared by different machines.
    version = sys.modules[BACKEND.name].__version__
    target = version, platform.node(), cpu.read_cpu_field("flags"), os.getenv("XLA_FLAGS")
    root = get_cache_directory() / "compiled"
    directory = root / f"{BACKEND.name}-{hashlib.sha256(repr(target).encode()).hexdigest()[:16]}"
    with suppress(OSError):
        if sum(path.stat().st_size for path in root.glob("*/*")) > MAX_CACHE_BYTES:
            shutil.rmtree(root)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(directory, os.W_OK) and shutil.disk_usage(directory).free > MIN_FREE_BYTES:
            BACKEND.enable_compilation_cache(directory)
