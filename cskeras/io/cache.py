"""The user's cache directory."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$CSKERAS_CACHE`, or else `cskeras` in the user's cache directory."""
    directory = os.getenv("CSKERAS_CACHE") or platformdirs.user_cache_dir("cskeras")
    return Path(directory).expanduser().absolute()
