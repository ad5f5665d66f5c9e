"""The fastest inference settings for a transformer on this backend and hardware."""

from functools import partial

from cskeras import hardware
from cskeras.backend import BACKEND
from cskeras.layers.inference import InferenceConfig


def select_inference_config(dtype: str, is_unmodified: bool) -> InferenceConfig:
    """Return the settings for 64×64 patches.

    Args:
        dtype: The lowest precision allowed on a CPU.
        is_unmodified: Whether the model is neither subclassed nor patched.
    """
    # XLA compiles each shape. PyTorch does not, but reruns Keras' Python code for each batch.
    uses_xla = BACKEND.uses_xla
    create_config = partial(InferenceConfig, is_unmodified=is_unmodified)
    if hardware.list_accelerators():
        return create_config(batch_size=16 if uses_xla else 128, pad_batches=uses_xla)
    # Small batches fit the CPU's cache. In bfloat16, XLA is faster only at matrix products.
    if uses_xla:
        return create_config("float32", dtype, group_windows=True, batch_size=4)
    return create_config(dtype, dtype, batch_size=8, pad_batches=False)
