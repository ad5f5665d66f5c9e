"""The standard test sets, downloaded once from their public repositories."""

import logging
from pathlib import Path

from rich.console import Console
from rich.progress import track

from cskeras.io.cache import get_cache_directory

REGISTRY_FILE = Path(__file__).with_suffix(".txt")
_DNCNN = "https://raw.githubusercontent.com/cszn/DnCNN/e93b27812d3ff523a3a79d19e5e50d233d7a8d0a"
BASE_URLS = {
    "Set11": "https://raw.githubusercontent.com/jianzhangcs/ISTA-Net-PyTorch/"
    "f69904068fe1417d149992f8b5c10bc4e24c5feb/data/Set11/",
    "BSD68": f"{_DNCNN}/testsets/BSD68/",
    "Urban100": "https://raw.githubusercontent.com/jbhuang0604/SelfExSR/"
    "8f6dd8c1d20cb7e8792a7177b4f6fd677633f598/data/Urban100/image_SRF_4/",
    "Set5": f"{_DNCNN}/testsets/Set5/",
    "Set14": f"{_DNCNN}/testsets/Set14/",
}


def benchmark(name: str) -> Path:
    """Return the directory of a standard test set, downloading any missing or corrupt file.

    The cache is the directory `$CSKERAS_CACHE`, or else `cskeras` in the user's cache directory.

    Args:
        name: "Set11", "BSD68", "Urban100", "Set5" or "Set14".

    Returns:
        A directory in which every file of the set matches its SHA-256.

    Raises:
        ValueError: If `name` is unknown, or a download has the wrong checksum.
        ConnectionError: If a download fails. Completed files are kept.

    Example:
        >>> benchmark("Set5").name  # doctest: +SKIP
        'Set5'
    """
    if name not in BASE_URLS:
        raise ValueError(f"`name` must be one of {tuple(BASE_URLS)}; got {name!r}.")
    import pooch  # on first use, to keep `import cskeras` fast
    import requests

    cache = get_cache_directory()
    registry = pooch.create(cache, BASE_URLS[name])
    registry.load_registry(REGISTRY_FILE)
    keys = [key for key in registry.registry if key.startswith(f"{name}/")]
    registry.urls = {key: BASE_URLS[name] + Path(key).name for key in keys}
    is_cached = all((cache / key).exists() for key in keys)
    console, logger = Console(stderr=True), pooch.get_logger()
    log_level = logger.level
    logger.setLevel(logging.WARNING)  # one progress bar instead of a line for each file
    try:
        for key in track(keys, f"Downloading {name}", disable=is_cached, console=console):
            registry.fetch(key)
    except requests.RequestException as error:
        raise ConnectionError(
            f"Can't download {registry.get_url(key)} "
            f"({type(error).__name__}). Check the network connection and repeat the call; "
            f"completed files are kept. To work offline, copy {name} into {cache / name}, or pass "
            "the path of a directory of images."
        ) from error
    finally:
        logger.setLevel(log_level)
    return cache / name
