"""Generated test targets (shapes, gratings and text), which photographs lack."""

import string
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from cskeras.types import Array, Images

TARGET_SIZE, SUPERSAMPLING_FACTOR = 256, 2
MAX_TARGET_COUNT = 1024
BINARY_FRACTION = 0.3


class ImagesWithTargets:
    """The images of `source`, then generated targets that make up `target_fraction` of all."""

    def __init__(self, source: Images, target_fraction: float) -> None:
        self.source = source
        self.target_count = round(len(source) * target_fraction / (1 - target_fraction))

    def __len__(self) -> int:
        return len(self.source) + self.target_count

    def __getitem__(self, index: int) -> Array:
        if index < len(self.source):
            return self.source[index]
        return generate_target((index - len(self.source)) % MAX_TARGET_COUNT)


@lru_cache(MAX_TARGET_COUNT)
def generate_target(seed: int) -> Array:
    """Return a gray uint8 image of overlapping shapes and text, some filled with gratings."""
    rng, side = np.random.default_rng(seed), TARGET_SIZE * SUPERSAMPLING_FACTOR
    is_binary = rng.random() < BINARY_FRACTION
    canvas = np.full((side, side), rng.random(), "float32")
    for _ in range(rng.integers(5, 30)):
        rows, columns = np.nonzero(_draw_mask(side, rng))
        canvas[rows, columns] = _compute_fill(rows / side, columns / side, rng)
    pixels = canvas > 0.5 if is_binary else canvas.clip(0, 1)
    image = Image.fromarray((255 * pixels).astype("uint8"))
    blurred = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2)))
    return np.asarray(blurred.reduce(SUPERSAMPLING_FACTOR))


def _draw_mask(side: int, rng: np.random.Generator) -> Array:
    """Return a Boolean mask of some text, an ellipse, a rectangle or a polygon."""
    mask = Image.new("1", (side, side))
    draw, kind = ImageDraw.Draw(mask), rng.integers(5)
    center, radius = rng.uniform(0, side, 2), side * 0.03 * 12 ** rng.random()
    if kind == 0:
        lines = rng.choice(list(string.ascii_letters + string.digits + "    "), (3, 12))
        font = ImageFont.load_default(14 * 10 ** rng.random())
        draw.text(tuple(center), "\n".join(map("".join, lines)), 1, font, anchor="mm")
    elif kind < 3:
        extent = radius * rng.uniform(0.2, 1, 2)
        (draw.ellipse if kind == 1 else draw.rectangle)([*center - extent, *center + extent], 1)
    else:
        draw.polygon((center + radius * rng.normal(size=(kind, 2))).ravel().tolist(), 1)
    return np.asarray(mask)


def _compute_fill(y: Array, x: Array, rng: np.random.Generator) -> Array:
    """Return a ramp at coordinates in [0, 1], plus a grating in half of the calls."""
    fill = rng.random() + 0.3 * (rng.normal() * (x - 0.5) + rng.normal() * (y - 0.5))
    if rng.random() < 0.5:
        return fill
    angle = np.pi * rng.choice([0, 0.5, rng.random(), rng.random()])
    distance = np.cos(angle) * x + np.sin(angle) * y + rng.normal(0, 0.15) * x * y
    period = 3 * 10 ** rng.random() / TARGET_SIZE
    wave = np.tanh(rng.choice([1, 6]) * np.sin(2 * np.pi * distance / period))
    return fill + rng.uniform(0.05, 0.5) * wave
