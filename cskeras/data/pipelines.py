"""`tf.data` pipelines for `model.fit`, on any backend. TensorFlow is imported on first use.

Each yields (batch, batch) pairs of float32 crops in [0, 1]. An epoch is one crop of every image.
The "train" split is shuffled and augmented, differently in each epoch; the others are not.
"""

import re
from io import BytesIO
from pathlib import Path

from PIL import Image

from cskeras.backend.startup import import_tensorflow
from cskeras.data import sources
from cskeras.data.crops import Cropping
from cskeras.data.loader import Dataset, build_dataset
from cskeras.data.packed import Packed, read_footer, write_packed
from cskeras.data.sources import CubProtocol, Files, Split
from cskeras.types import Images, PathLike, Tensor

SHUFFLE_BUFFER = 1024  # encoded images, where they can only be read in order


def folder(
    path: PathLike,
    batch_size: int = 16,
    split: Split = "train",
    seed: int = 0,
    *,
    size: int = 128,
    colour: bool = False,
    cache: PathLike | None = None,
) -> Dataset:
    """Build a pipeline of random crops, flipped and rotated, of the images below a directory.

    Args:
        path: The directory, or a file made by `cskeras pack`.
        batch_size: Crops in a batch.
        split: "train" (95%), "validation" (5%) or "all". It does not depend on `seed`.
        seed: Determines the order and the crops.
        size: Side of a crop. Smaller images are upscaled.
        colour: RGB rather than luma.
        cache: A file to keep the decoded images in, which is written if absent or stale.

    Returns:
        A `tf.data.Dataset` of (crops, crops), each (batch_size, size, size, 1 or 3).

    Raises:
        ValueError: If `split` is unknown or empty, or `cache` is not a packed file.
        FileExistsError: If `cache` is a packed file other than a cache of this split.

    Example:
        >>> crops, targets = next(folder("images", batch_size=2, size=8).as_numpy_iterator())
        >>> crops.shape
        (2, 8, 8, 1)
    """
    source = (
        Packed(path, split) if Path(path).is_file() else sources.list_directory_files(path, split)
    )
    return _build_from_images(source, Cropping(size, colour), batch_size, split, seed, cache)


def coco(
    path: PathLike | None = None,
    batch_size: int = 10,
    split: Split = "train",
    seed: int = 0,
    *,
    size: int = 128,
    cache: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Dataset:
    """Build the CSformer paper's pipeline: luma crops of COCO 2017, flipped and rotated.

    Args:
        path: A COCO image directory, or the parent of unlabeled2017 (the paper's set) or
            train2017. With no path, train2017 comes from tensorflow-datasets, which downloads
            27 GB and has no unlabeled2017.
        batch_size: Crops in a batch.
        split: "train" (95%), "validation" (5%), "all" (both), or "test" (val2017).
        seed: Determines the order and the crops.
        size: Side of a crop.
        cache: As for `folder`. Needs a path.
        data_dir: Where tensorflow-datasets keeps its files.

    Returns:
        A `tf.data.Dataset` of (crops, crops), each (batch_size, size, size, 1).

    Raises:
        ImportError: If `path` is None and the `tfds` extra is not installed.
        ValueError: If `split` is unknown or empty, or `cache` is given without `path`.

    Example:
        >>> len(coco("images", batch_size=4, split="all"))
        2
    """
    cropping = Cropping(size)
    if path is not None:
        return _build_from_images(
            sources.list_coco_files(path, split), cropping, batch_size, split, seed, cache
        )
    part = "validation" if split == "test" else "train"
    records = _load_tfds("coco/2017", data_dir, cache)[part]
    names = _read_file_names(records)
    selected = names if split == "test" else sources.select_split(names, split)
    return _build_from_records(records, selected, cropping, batch_size, split, seed)


def cub200(
    path: PathLike | None = None,
    batch_size: int = 32,
    split: Split = "train",
    seed: int = 0,
    *,
    protocol: CubProtocol = "official",
    size: int = 256,
    cache: PathLike | None = None,
    data_dir: PathLike | None = None,
) -> Dataset:
    """Build the SDA paper's pipeline: color center crops of CUB-200, with affine augmentation.

    Args:
        path: The CUB_200_2011 directory. With no path, it comes from tensorflow-datasets.
        batch_size: Crops in a batch.
        split: "train", "validation", "test" or "all".
        seed: Determines the order and the augmentation.
        protocol: "official" keeps the archive's test set, and holds out 5% of its training set for
            validation. "article" draws 600, 200 and 200 images from the whole archive.
        size: Side of a crop.
        cache: As for `folder`. Needs a path.
        data_dir: Where tensorflow-datasets keeps its files.

    Returns:
        A `tf.data.Dataset` of (crops, crops), each (batch_size, size, size, 3).

    Raises:
        FileNotFoundError: If `path` is not the CUB-200 archive.
        ImportError: If `path` is None and the `tfds` extra is not installed.
        ValueError: If `split` or `protocol` is unknown, or `cache` is given without `path`.

    Example:
        >>> cub200("CUB_200_2011", split="test").element_spec[0].shape.as_list()
        [None, 256, 256, 3]
    """
    cropping = Cropping(size, colour=True, augmentation="article")
    if path is not None:
        files = sources.list_cub200_files(path, split, protocol)
        return _build_from_images(files, cropping, batch_size, split, seed, cache)
    parts = _load_tfds("caltech_birds2011", data_dir, cache)
    official = {name: part == "train" for part in parts for name in _read_file_names(parts[part])}
    selected = sources.select_cub200_split(official, split, protocol)
    records = parts["train"].concatenate(parts["test"])
    return _build_from_records(records, selected, cropping, batch_size, split, seed)


def _build_from_images(
    source: Images,
    cropping: Cropping,
    batch_size: int,
    split: Split,
    seed: int,
    cache: PathLike | None,
) -> Dataset:
    if cache is not None and isinstance(source, Files):
        source = _open_cache(source, Path(cache), split, grey=not cropping.colour)
    indices = import_tensorflow().data.Dataset.range(len(source))
    if split == "train":
        indices = indices.shuffle(len(source), seed)
    return build_dataset(indices, lambda i: source[int(i)], cropping, batch_size, split, seed)


def _build_from_records(
    records: Dataset, names: list[str], cropping: Cropping, batch_size: int, split: Split, seed: int
) -> Dataset:
    tf = import_tensorflow()
    table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(names, [1] * len(names)), 0
    )
    selected = records.filter(lambda record: table.lookup(record["image/filename"]) == 1)
    encoded = selected.map(lambda record: record["image"])
    encoded = encoded.apply(tf.data.experimental.assert_cardinality(len(names)))
    if split == "train":
        encoded = encoded.shuffle(SHUFFLE_BUFFER, seed)
    return build_dataset(
        encoded, lambda data: Image.open(BytesIO(data)), cropping, batch_size, split, seed
    )


def _open_cache(files: Files, cache: Path, split: Split, grey: bool) -> Packed:
    """Open `cache`, first writing it if it is absent or stale."""
    origin = f"cache {split} {'luma' if grey else 'rgb'} {files.compute_digest()}"
    # The file must not be mapped yet: Windows cannot replace a mapped file.
    stored_origin = read_footer(cache)["origin"] if cache.exists() else None
    if stored_origin is not None and not re.fullmatch(
        rf"cache {split} \w+ \w{{64}}", stored_origin
    ):
        raise FileExistsError(
            f"`cache` must be a new path or a cache of the {split} split; got {cache}, which is "
            "another packed file."
        )
    if stored_origin != origin:
        write_packed({split: files}, cache, grey, origin)
    return Packed(cache, split)


def _load_tfds(name: str, data_dir: PathLike | None, cache: PathLike | None) -> dict[str, Dataset]:
    """Return each split's records, with the file names that the archive's own index uses."""
    if cache is not None:
        raise ValueError(f"`cache` must be None when `path` is None; got {cache}.")
    tf = import_tensorflow()
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise ImportError("Pass `path`, or install cskeras with its tfds extra.") from None
    decoders = tfds.decode.PartialDecoding(
        {"image": True, "image/filename": True}, decoders={"image": tfds.decode.SkipDecoding()}
    )

    def strip_prefix(record: dict[str, Tensor]) -> dict[str, Tensor]:
        file_name = tf.strings.regex_replace(record["image/filename"], "^CUB_200_2011/images/", "")
        return record | {"image/filename": file_name}

    parts = tfds.load(name, data_dir=data_dir, decoders=decoders)
    return {part: records.map(strip_prefix) for part, records in parts.items()}


def _read_file_names(records: Dataset) -> list[str]:
    batches = records.map(lambda record: record["image/filename"]).batch(1024)
    return [name.decode() for batch in batches.as_numpy_iterator() for name in batch]
