"""Image sources, cropping and batch pipelines for training, and the standard test sets."""

from cskeras.data.benchmarks import benchmark
from cskeras.data.crops import Cropping
from cskeras.data.loader import batches
from cskeras.data.packed import Packed, pack
from cskeras.data.pipelines import coco, cub200, folder
from cskeras.data.sources import open_images

__all__ = [
    "Cropping",
    "Packed",
    "batches",
    "benchmark",
    "coco",
    "cub200",
    "folder",
    "open_images",
    "pack",
]
