"""The assignment of DCT coefficients to the measurements of `SpectralSampling`.

Coefficients are ranked from low frequency to high and split into bands. In the first band each is a
measurement of its own. In later bands a measurement sums several, with pseudo-random signs. No
coefficient is used twice, so the rows of Φ are orthonormal.

Stored measurements depend on every detail here, so all arithmetic is in 32-bit integers, which no
platform rounds differently. `xp` is `numpy` or `keras.ops`; sizes and counts may be symbolic.
"""

from types import ModuleType

from cskeras.types import Shape, Tensor

# For each mixed band: its sixteenths of the measurements, and the terms in each measurement.
MIXED_BANDS = ((3, 2), (3, 4), (2, 8), (1, 16))
USABLE_SIXTEENTHS = 13  # of the spare coefficients; the highest frequencies would only add noise
LUMA_SIXTEENTHS = 12
RATIO_STEPS = 40_000


def count_measurements(
    ratio: float, pixel_count: Tensor, channels: int, xp: ModuleType
) -> list[Tensor]:
    """Return the measurement count of a gray plane, or of the luma and two chroma planes."""
    total = xp.maximum(1, _scale(pixel_count * channels, round(ratio * RATIO_STEPS), RATIO_STEPS))
    if channels == 1:
        return [total]
    chroma = total - xp.minimum(pixel_count, total - _scale(total, 16 - LUMA_SIXTEENTHS, 16))
    return [total - chroma, chroma - chroma // 2, chroma // 2]


def sort_by_frequency(size: Shape, window: Shape, xp: ModuleType) -> Tensor:
    """Sort the flat indices of the DCT's low corner `window` by the sum of their frequencies."""
    height, width = size
    rows, columns = (xp.arange(length, dtype="int32") for length in window)
    frequencies = xp.reshape(rows[:, None] * width + columns * height, (-1,))
    # keras.ops.argsort is always stable.
    return xp.argsort(frequencies, **({"stable": True} if xp.__name__ == "numpy" else {}))


def assign_coefficients(
    ranks: Tensor, count: Tensor, pixel_count: Tensor, xp: ModuleType
) -> tuple[Tensor, Tensor]:
    """Return the measurement index and the weight of the coefficients of these `ranks`.

    A weight is ±1 / √(terms in the sum), or 0 if the coefficient is not measured.
    """
    band_counts = [_scale(count, sixteenths, 16) for sixteenths, _ in MIXED_BANDS]
    extra_counts = [n * (terms - 1) for n, (_, terms) in zip(band_counts, MIXED_BANDS, strict=True)]
    # At high ratios too few coefficients remain, so every sum is shortened in proportion.
    spare_count = _scale(pixel_count - count, USABLE_SIXTEENTHS, 16)
    fraction = xp.minimum(256, spare_count // (sum(extra_counts) // 256 + 1))  # in 256ths
    signs = 1 - 2 * (((ranks % 32749) ** 2 % 32749 + (ranks % 32719) ** 2 % 32719) % 2)

    first_rank = first_index = count - sum(band_counts)
    # Unmeasured coefficients get scattered indices, or a GPU would serialize adding their zeros.
    indices = ranks % (count + 1)
    signed_terms = xp.where(ranks < first_rank, 1, 0 * ranks)
    for band_count, extra_count in zip(band_counts, extra_counts, strict=True):
        length, period = band_count + _scale(extra_count, fraction, 256), xp.maximum(band_count, 1)
        in_band = xp.logical_and(ranks >= first_rank, ranks < first_rank + length)
        offsets = (ranks - first_rank) % period
        indices = xp.where(in_band, first_index + offsets, indices)
        term_counts = (length - 1 - offsets) // period + 1
        signed_terms = xp.where(in_band, signs * term_counts, signed_terms)
        first_rank, first_index = first_rank + length, first_index + band_count
    terms = (
        signed_terms.astype("f4") if xp.__name__ == "numpy" else xp.cast(signed_terms, "float32")
    )
    return indices, xp.sign(terms) / xp.sqrt(xp.maximum(xp.abs(terms), 1))


def _scale(value: Tensor, numerator: Tensor, denominator: int) -> Tensor:
    """Compute floor(value · numerator / denominator) without overflow."""
    return value // denominator * numerator + value % denominator * numerator // denominator
