"""Range checks on the images that `fit`, `evaluate` and `predict` receive.

A compiled step cannot raise on a value, so each batch is checked on the host before its step.
"""

import copy
import itertools
import sys
from collections.abc import Callable
from functools import partial
from types import GeneratorType
from typing import Any

import keras

from cskeras import images
from cskeras.backend import to_array
from cskeras.types import Tensor


def is_image_batch(target: Tensor) -> bool:
    """Return whether `target` holds images, as opposed to class labels or None."""
    return len(getattr(target, "shape", ())) > 2


class RangeValidator:
    """Check arrays immediately, and wrap datasets so that each batch is checked as it is read.

    Attributes:
        error: The last error that `check_batch` raised, or None.
    """

    def __init__(self) -> None:
        self.error: ValueError | None = None

    def check_batch(self, name: str, batch: Any) -> Any:
        """Return `batch`, which is images or `(images, targets, ...)`, after checking its range.

        Raises:
            ValueError: If a value is out of range. The message starts with the argument `name`.
        """
        for array in _select_images(batch):
            try:
                images.check_values(to_array(array))
            except ValueError as error:
                self.error = ValueError(f"Invalid images in `{name}`: {error}")
                raise self.error from None
        return batch

    def wrap_data(self, name: str, data: Any) -> Any:
        """Return the equivalent of `data` whose batches pass through `check_batch`."""
        check = partial(self.check_batch, name)
        tf, torch = sys.modules.get("tensorflow"), sys.modules.get("torch")
        if isinstance(data, GeneratorType):
            return (check(batch) for batch in data)
        if isinstance(data, keras.utils.PyDataset):
            return _CheckedPyDataset(data, check)
        if tf and isinstance(data, tf.data.Dataset):
            return _check_tf_dataset(data, check)
        if torch and isinstance(data, torch.utils.data.DataLoader):
            loader = copy.copy(data)
            loader.collate_fn = partial(_collate_and_check, data.collate_fn, check)
            loader._iterator = None  # persistent workers hold the original collate_fn
            return loader
        return check(data)

    def wrap_validation_data(self, data: Any) -> Any:
        """Apply `wrap_data`, and check the first batch now instead of after an epoch."""
        wrapped = self.wrap_data("validation_data", data)
        # Keras reads a generator only once, so its first batch has to be put back.
        if isinstance(wrapped, GeneratorType):
            first_batches = list(itertools.islice(wrapped, 1))
            return (batch for batch in itertools.chain(first_batches, wrapped))
        if wrapped is not data:
            next(iter(wrapped), None)
        return wrapped


class _CheckedPyDataset(keras.utils.PyDataset):
    def __init__(self, dataset: keras.utils.PyDataset, check: Callable[[Any], Any]) -> None:
        super().__init__(dataset.workers, dataset.use_multiprocessing, dataset.max_queue_size)
        self.dataset, self.check = dataset, check
        self.on_epoch_begin, self.on_epoch_end = dataset.on_epoch_begin, dataset.on_epoch_end

    def __getitem__(self, index: int) -> Any:
        return self.check(self.dataset[index])

    @property
    def num_batches(self) -> int | None:
        return self.dataset.num_batches


def _select_images(batch: Any) -> list[Tensor]:
    return list(filter(is_image_batch, batch[:2] if isinstance(batch, tuple | list) else [batch]))


def _collate_and_check(
    collate: Callable[[Any], Any], check: Callable[[Any], Any], samples: Any
) -> Any:
    return check(collate(samples))


def _check_tf_dataset(dataset: Any, check: Callable[[Any], Any]) -> Any:
    import tensorflow as tf

    def check_arrays(*arrays: Any) -> bool:
        check(arrays)
        return True

    @tf.autograph.experimental.do_not_convert
    def check_tensors(*batch: Tensor) -> Tensor:
        tensors = [tensor for tensor in batch[:2] if isinstance(tensor, tf.Tensor)]
        return tf.ensure_shape(tf.numpy_function(check_arrays, tensors, tf.bool), ())

    # Unlike `map`, `filter` keeps the batch size readable, which sharding over hosts needs.
    checked, batch_count = dataset.filter(check_tensors), dataset.cardinality()
    if batch_count == tf.data.UNKNOWN_CARDINALITY:
        return checked
    return checked.apply(tf.data.experimental.assert_cardinality(batch_count))
