"""The two schedulers of `Cropping.make_batch`, which does all decoding and augmentation.

`batches` uses a thread pool, so that `train` needs no TensorFlow and can resume at any batch.
`build_dataset` uses `tf.data`, which Keras can shard over hosts.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from cskeras.backend.startup import import_tensorflow
from cskeras.data.crops import Cropping
from cskeras.data.sources import Split
from cskeras.types import Array, Images, Tensor

type Dataset = Any  # tf.data.Dataset

PREFETCHED_BATCHES = 4


def batches(
    source: Images, cropping: Cropping, batch_size: int, seed: int = 0, start: int = 0
) -> Iterator[Array]:
    """Yield batches endlessly, without TensorFlow.

    Args:
        source: The images to draw from.
        cropping: How an image becomes a crop.
        batch_size: Crops in a batch.
        seed: Together with a batch's index, determines its images and crops.
        start: Index of the first batch, for resuming a run.

    Yields:
        Float32 arrays (batch_size, *cropping.shape) in [0, 1].

    Raises:
        ValueError: If `source` is empty.

    Example:
        >>> next(batches([np.zeros((20, 30), "uint8")], Cropping(8), batch_size=2)).shape
        (2, 8, 8, 1)
    """
    if not len(source):
        raise ValueError("`source` must hold at least one image; got none.")

    def load_batch(batch_index: int) -> Array:
        rng = np.random.default_rng((seed, batch_index))
        indices = rng.choice(len(source), batch_size, replace=batch_size > len(source))
        seeds = rng.integers(2**63, size=batch_size)
        return cropping.make_batch((source[int(index)] for index in indices), seeds)

    pending: deque[Future[Array]] = deque()
    with ThreadPoolExecutor(PREFETCHED_BATCHES) as pool:
        for batch_index in itertools.count(start):
            pending.append(pool.submit(load_batch, batch_index))
            if len(pending) > PREFETCHED_BATCHES:
                yield pending.popleft().result()


def build_dataset(
    keys: Dataset,
    load_image: Callable[[Any], Any],
    cropping: Cropping,
    batch_size: int,
    split: Split,
    seed: int,
) -> Dataset:
    """Return (crops, crops) batches of the images that `load_image` gives for `keys`."""
    tf = import_tensorflow()
    cropping = cropping if split == "train" else replace(cropping, augmentation="none")

    def load_batch(batch_keys: Array, seeds: Array) -> Array:
        return cropping.make_batch(map(load_image, batch_keys), seeds.view("uint64"))

    def load_pair(*keys_and_seeds: Tensor) -> Tensor:
        pixels = tf.numpy_function(load_batch, keys_and_seeds, tf.float32)
        return (tf.ensure_shape(pixels, (None, *cropping.shape)),) * 2

    if keras.distribution.distribution() is not None and len(keys) % batch_size:
        # JAX rejects a batch that its devices don't divide, so the last one is padded with repeats.
        keys = keys.concatenate(keys.repeat().take(-len(keys) % batch_size))
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    # One Python call per batch. Batching again lets Keras read the size when it shards.
    chunks = tf.data.Dataset.zip(keys, seeds).batch(batch_size).map(load_pair, os.cpu_count())
    crops = chunks.unbatch().apply(tf.data.experimental.assert_cardinality(len(keys)))
    return crops.batch(batch_size).prefetch(2)
