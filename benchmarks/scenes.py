"""Random square gray scenes for simulations: crops of photographs, and binary targets."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cskeras import images
from cskeras.types import Array

TARGET_FRACTION = 1 / 3
CANVAS_SIDE = 512


def draw_scene(rng: np.random.Generator, side: int, photographs: Sequence[Any]) -> Array:
    """Return a (side, side, 1) scene in [0, 1]; `photographs` holds paths or arrays."""
    if rng.random() < TARGET_FRACTION:
        canvas = _draw_target(rng)
    else:
        pixels = np.atleast_3d(
            images.as_float(images.checked(photographs[int(rng.integers(len(photographs)))]))
        )
        crop_side = int(min(pixels.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.integers(length - crop_side + 1) for length in pixels.shape[:2])
        canvas = Image.fromarray(
            pixels[top : top + crop_side, left : left + crop_side].mean(axis=2)
        )
    return np.asarray(canvas.resize((side, side), Image.Resampling.BOX))[..., None]


def _draw_target(rng: np.random.Generator) -> Image.Image:
    """Draw one to four letters, groups of bars, discs or polygons, white on black or inverted."""
    background = int(rng.random() < 0.3)
    canvas = Image.new("L", (CANVAS_SIDE, CANVAS_SIDE), 255 * background)
    draw, color = ImageDraw.Draw(canvas), 255 * (1 - background)
    for kind in rng.choice(["text", "bars", "disc", "polygon"], rng.integers(1, 5)):
        center, radius = (
            CANVAS_SIDE * rng.uniform(0.2, 0.8, 2),
            CANVAS_SIDE * rng.uniform(0.08, 0.3),
        )
        if kind == "text":
            text = "".join(rng.choice(list(string.ascii_uppercase), rng.integers(1, 4)))
            draw.text(tuple(center), text, color, ImageFont.load_default(2 * radius), "mm")
        elif kind == "bars":
            axes = rng.permutation(2)
            for start in (-1, -0.2, 0.6):
                corners = center + radius * np.array([[start, -1], [start + 0.4, 1]])[:, axes]
                draw.rectangle(corners.ravel().tolist(), color)
        elif kind == "disc":
            draw.circle(tuple(center), radius * rng.uniform(0.3, 1), color)
        else:
            draw.polygon((center + radius * rng.normal(size=(4, 2))).ravel().tolist(), color)
    return Image.fromarray(np.asarray(canvas) / np.float32(255))
