"""The shapes that an image and its measurements may have."""

MAX_PIXELS = 150_000_000
MAX_RATIO = 2  # measurements per value: a complete set of patterns, and each one's complement


def check_shape(shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless `shape` is (H, W), (H, W, 1) or (H, W, 3), within `MAX_PIXELS`."""
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,)):
        hint = ""
        if len(shape) == 3 and shape[2] in (2, 4):
            hint = " If the last channel is alpha, drop it: image[..., :-1]."
        elif len(shape) == 3 and shape[0] in (1, 3):
            hint = " It looks channels-first: use np.moveaxis(image, 0, -1)."
        elif len(shape) == 4:
            hint = " It looks like a batch: give one image at a time."
        raise ValueError(
            f"An image must have the shape (H, W), (H, W, 1) or (H, W, 3); got {shape}.{hint}"
        )
    if not all(type(length) is int and length > 0 for length in shape):
        raise ValueError(f"An image must have at least one whole pixel; got the shape {shape}.")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(
            f"A {shape[0]}×{shape[1]} image is over the limit of {MAX_PIXELS // 10**6} megapixels."
        )


def check_frame_count(frame_count: int) -> None:
    """Raise `ValueError` if an image has more than one page or frame."""
    if frame_count > 1:
        raise ValueError(
            "the image has several pages or frames; expected one. Save each as a file, or pass "
            "one frame of a PIL image as image.copy()"
        )
