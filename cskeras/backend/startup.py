"""Imports Keras with TensorFlow's C++ log turned off.

`hardware.warn_if_gpu_is_unusable` replaces the one message in that log that needs action.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

# These are logged before TensorFlow reads its log level.
EARLY_NOTICES = re.compile(rb".*(absl::InitializeLog|oneDNN custom operations are on).*\n")
STDERR = 2


@contextmanager
def suppress_tensorflow_logs() -> Iterator[None]:
    """Wrap code that may be the first to import TensorFlow. Errors still arrive as exceptions.

    Only the `cskeras` command filters file descriptor 2, since it owns the process.
    """
    is_command = Path(sys.argv[0]).stem == "cskeras" or sys.orig_argv[1:3] == ["-m", "cskeras"]
    silent = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    if not (silent and is_command) or sys.stderr is None or "tensorflow" in sys.modules:
        yield
        return
    with tempfile.TemporaryFile() as captured, os.fdopen(os.dup(STDERR), "wb") as original:
        os.dup2(captured.fileno(), STDERR)
        try:
            yield
        finally:
            os.dup2(original.fileno(), STDERR)
            captured.seek(0)
            original.write(EARLY_NOTICES.sub(b"", captured.read()))


def import_tensorflow() -> ModuleType:
    """Import TensorFlow for `tf.data` or TensorBoard, leaving the GPUs to the Keras backend.

    Raises:
        ImportError: If TensorFlow is not installed.
    """
    try:
        with suppress_tensorflow_logs():
            import tensorflow as tf
    except ImportError:
        raise ImportError(
            "tf.data pipelines and TensorBoard logs need TensorFlow: pip install tensorflow. "
            "cskeras.data.batches and `cskeras train` without --tensorboard do not."
        ) from None
    if keras.backend.backend() != "tensorflow":
        # TensorFlow would otherwise reserve all GPU memory. It rejects the change once initialized.
        with suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
    return tf


try:
    with suppress_tensorflow_logs():
        import keras
except ModuleNotFoundError as error:
    if error.name not in ("jax", "torch"):
        raise
    advice = f"Keras is set to use {error.name}, which isn't installed: pip install {error.name}"
    raise ModuleNotFoundError(advice, name=error.name) from None
