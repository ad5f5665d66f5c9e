"""Decoders for other runtimes, through Keras' own export."""

from pathlib import Path

import keras
import numpy as np
from keras import ops

from cskeras.backend import BACKEND
from cskeras.inference.snapshot import LayerSnapshot
from cskeras.io.atomic import atomic_write
from cskeras.io.limits import check_shape
from cskeras.io.paths import check_directory_name
from cskeras.models import CSModel
from cskeras.models.serialization import reconstruct_probe
from cskeras.types import PathLike, Size, Tensor


def export(model: CSModel, path: PathLike, size: Size = (256, 256)) -> None:
    """Write `reconstruct` for images of one size, as ONNX or as a TensorFlow SavedModel.

    The result maps a batch of `Measurements.values` to float32 images (N, H, W, C) in [0, 1],
    where C is the sampling's number of channels, or 1 if it takes either.

    Args:
        model: The model.
        path: An .onnx file, or a directory that does not exist yet.
        size: Height and width, both multiples of `model.tile_size`.

    Raises:
        ValueError: If `size` or the backend is unsupported, or if the `make_restore_function` of a
            subclassed or patched model disagrees with its `reconstruct`.
        FileExistsError: If `path` exists and is not an .onnx file.

    Example:
        >>> export(cskeras.SDA(patch_size=4), "decoder", (8, 8))
        >>> Path("decoder/saved_model.pb").exists()
        True
    """
    check_shape(size)
    if size[0] % model.tile_size or size[1] % model.tile_size:
        raise ValueError(f"`size` must be a multiple of {model.tile_size}; got {size}.")
    if not BACKEND.supports_export:
        raise ValueError(f"Export needs KERAS_BACKEND=tensorflow; got {BACKEND.name}.")
    is_onnx = Path(path).suffix.lower() == ".onnx"
    if not is_onnx:
        check_directory_name(path, "an .onnx file or a SavedModel directory")
    if not is_onnx and Path(path).exists():
        raise FileExistsError(f"Won't replace {path}: a SavedModel needs a new directory.")

    decoder = _Decoder(model, size)
    shape = model.sampling.get_values_shape(size)
    decoder(np.zeros((1, *shape), "float32"))
    if model.is_customized():
        _check_outputs(decoder, model, size)
    signature = [keras.InputSpec("float32", (None, *shape), name="measurements")]
    with atomic_write(path) as temporary_path:
        decoder.export(
            str(temporary_path),
            "onnx" if is_onnx else "tf_saved_model",
            verbose=False,
            input_signature=signature,
        )
        if is_onnx:
            _check_onnx(temporary_path)


def _check_onnx(path: Path) -> None:
    """Reject a file with operations that tf2onnx could not convert, which it only logs."""
    import onnx

    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The model has no valid ONNX form: {cause}") from None


def _check_outputs(decoder: keras.Model, model: CSModel, size: Size) -> None:
    values, expected = reconstruct_probe(model, size)
    error = np.abs(decoder(values[None])[0] - expected).max()
    is_float32 = model.decoding_dtype == model.compute_dtype == "float32"
    if not error < (1e-3 if is_float32 else 3e-2):
        raise ValueError(
            f"The exported decoder would differ from `reconstruct` by {error:.2g}. Override "
            f"{type(model).__name__}.make_restore_function to compute on tensors "
            "what `restore` does on arrays."
        )


class _Decoder(keras.Model):
    def __init__(self, model: CSModel, size: Size) -> None:
        super().__init__(name="decoder")
        # Only the weights: tracking the model would export its own `call` too.
        self.tracked_variables = LayerSnapshot([model]).variables
        self.restore = model.make_restore_function(size)

    def call(self, measurements: Tensor) -> Tensor:
        return ops.clip(self.restore(measurements), 0, 1)
