"""Training crops from images of any size and type, with NumPy and Pillow alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image

from cskeras import images
from cskeras.data.intensity import load_full_range
from cskeras.types import Array

Augmentation = Literal["none", "dihedral", "scaled", "article"]

MAX_ROTATION = np.radians(10)
MAX_SHEAR = np.radians(5)
MAX_SHIFT = 0.02
DOWNSCALE_PROBABILITY, MAX_DOWNSCALE_FACTOR = 0.6, 2.5


@dataclass(frozen=True)
class Cropping:
    """A square crop and its augmentation. An image smaller than the crop is upscaled first.

    Attributes:
        size: Side of the crop in pixels.
        colour: RGB if true, else luma.
        augmentation: "none" takes the center. "dihedral" takes a random position, with one of
            eight flips and rotations. "scaled" also downscales 60% of the crops, by up to 2.5.
            "article" takes the center, with the SDA paper's rotation (10°), shear (5°),
            vertical shift (2%) and horizontal flip.

    Raises:
        ValueError: If `size` is not positive or `augmentation` is unknown.

    Example:
        >>> Cropping(size=8)(np.zeros((20, 30, 3), "uint8"), seed=1).shape
        (8, 8, 1)
    """

    size: int = 128
    colour: bool = False
    augmentation: Augmentation = "dihedral"

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError(f"The crop `size` must be positive; got {self.size}.")
        if self.augmentation not in get_args(Augmentation):
            raise ValueError(
                f"`augmentation` must be one of {get_args(Augmentation)}; "
                f"got {self.augmentation!r}."
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3 if self.colour else 1

    def __call__(self, image: Array, seed: int = 0) -> Array:
        """Return a float32 crop of `shape` in [0, 1], determined by `image` and `seed`."""
        rng = np.random.default_rng(seed)
        image = _upscale(images.checked(image), self.size)
        side, is_random = self.size, self.augmentation in ("dihedral", "scaled")
        if self.augmentation == "scaled" and rng.random() < DOWNSCALE_PROBABILITY:
            side = min(int(side * MAX_DOWNSCALE_FACTOR ** rng.random()), *image.shape[:2])
        max_offset = np.subtract(image.shape[:2], side)
        top, left = rng.integers(max_offset + 1) if is_random else max_offset // 2
        crop = image[top : top + side, left : left + side]

        if side > self.size:
            crop = np.asarray(_to_pillow(crop).resize(self.shape[:2], Image.Resampling.LANCZOS))
        if is_random:
            crop = np.rot90(crop, int(rng.integers(4)))
        elif self.augmentation == "article":
            crop = _apply_random_affine(crop, rng)
        if self.augmentation != "none" and rng.integers(2):
            crop = crop[:, ::-1]
        crop = images.as_float(crop) if self.colour else images.compute_luma(crop)
        return np.broadcast_to(np.atleast_3d(crop), self.shape)

    def make_batch(self, source_images: Iterable[Any], seeds: Iterable[int]) -> Array:
        """Return a batch (N, *shape) with one crop of each image, under the matching seed."""
        pairs = zip(source_images, seeds, strict=True)
        return np.stack([self(load_full_range(image), int(seed)) for image, seed in pairs])


def _upscale(image: Array, size: int) -> Array:
    height, width = image.shape[:2]
    if min(height, width) >= size:
        return image
    # Upscaling the whole of a very elongated image would take gigabytes, so keep its center.
    max_side = 4 * min(height, width)
    top, left = max(0, height - max_side) // 2, max(0, width - max_side) // 2
    pillow_image = _to_pillow(image[top : top + max_side, left : left + max_side])
    scale = size / min(height, width)
    target = (round(pillow_image.width * scale), round(pillow_image.height * scale))
    return np.asarray(pillow_image.resize(target, Image.Resampling.BICUBIC))


def _apply_random_affine(crop: Array, rng: np.random.Generator) -> Array:
    size, margin = len(crop), len(crop) // 4
    angle, shear, shift = rng.uniform(-1, 1, 3) * (MAX_ROTATION, MAX_SHEAR, MAX_SHIFT * size)
    matrix = np.array(
        [[np.cos(angle), -np.sin(angle + shear)], [np.sin(angle), np.cos(angle + shear)]]
    )
    offset = np.array([0, shift]) + margin + size / 2 - matrix.sum(axis=1) * size / 2
    # Reflect padding, because black corners would be edges that no photograph has.
    padded = np.pad(np.atleast_3d(crop), ((margin, margin), (margin, margin), (0, 0)), "reflect")
    coefficients = np.column_stack([matrix, offset]).ravel().tolist()
    warped = _to_pillow(padded).transform(
        (size, size), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    return np.asarray(warped)


def _to_pillow(image: Array) -> Image.Image:
    pixels = np.atleast_3d(images.as_uint8(image))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
