import imagecodecs
import keras
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import PHOTO, corrupt_bytes

from cskeras import images
from cskeras.io import image_files

RGB = PHOTO[100:131, 200:245]
PIL_IMAGE = Image.fromarray(RGB)
DEEP = np.random.default_rng(0).integers(0, 65536, (7, 5, 3), "uint16")


def convert_photo(mode):
    if mode == "gray palette":
        return PIL_IMAGE.convert("L").convert("P")
    image = PIL_IMAGE.convert(mode)
    if mode.endswith("A"):
        image.putalpha(90)
    return image


@pytest.mark.parametrize(
    ("suffix", "modes"),
    [
        (".PNG", ["RGB", "L", "1", "P", "gray palette", "RGBA", "LA"]),
        (".tif", ["RGB", "L", "1", "P", "gray palette", "RGBA", "LA", "CMYK"]),
        (".Bmp", ["RGB", "L", "1", "P", "gray palette"]),
        (".webp", ["RGB", "L", "RGBA"]),
        (".gif", ["L", "P"]),
        (".jpeg", ["RGB", "L", "CMYK"]),
    ],
)
def test_a_file_reads_as_the_plain_image(tmp_path, suffix, modes):
    for mode in modes:
        path, image = tmp_path / f"é {mode}{suffix}", convert_photo(mode)
        image.save(path, lossless=True)
        plain = Image.open(path) if suffix == ".jpeg" else image
        if mode.endswith("A"):
            plain = Image.alpha_composite(
                Image.new("RGBA", plain.size, "white"), plain.convert("RGBA")
            )
        expected = np.asarray(plain.convert("L" if mode[0] in "L1g" else "RGB"), int)
        np.testing.assert_allclose(images.checked(path), expected, atol=2 * (suffix == ".jpeg"))
        assert images.checked(image).shape == expected.shape


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    PIL_IMAGE.save(tmp_path / f"turned{suffix}", exif=exif, lossless=True)
    PIL_IMAGE.save(tmp_path / f"plain{suffix}", lossless=True)
    expected = np.rot90(images.checked(tmp_path / f"plain{suffix}"), -1)
    np.testing.assert_array_equal(images.checked(tmp_path / f"turned{suffix}"), expected)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0], DEEP[:1, :1]])
def test_sixteen_bits_stay_sixteen(tmp_path, suffix, pixels):
    image_files.write_image(tmp_path / f"a{suffix}", images.as_float(pixels), bits=16)
    np.testing.assert_array_equal(images.checked(tmp_path / f"a{suffix}"), pixels, strict=True)


@pytest.mark.parametrize(
    "pixels", [DEEP / 65535, DEEP[..., 0] / np.float32(65535), DEEP.astype(">u2")]
)
def test_deep_tiffs_from_another_writer(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb" if pixels.ndim == 3 else None)
    np.testing.assert_allclose(images.checked(tmp_path / "a.tif"), pixels, atol=1e-7)


@pytest.mark.parametrize("suffix", image_files.OUTPUT_SUFFIXES)
@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0]])
def test_every_format_is_written(tmp_path, suffix, pixels):
    image_files.write_image(tmp_path / f"a{suffix}", pixels / 255)
    written = Image.open(tmp_path / f"a{suffix}").convert("RGB" if pixels.ndim == 3 else "L")
    assert np.abs(np.asarray(written, int) - pixels).mean() < 4


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".webp", ".png"])
def test_several_pages_are_rejected(tmp_path, suffix):
    PIL_IMAGE.save(tmp_path / f"a{suffix}", save_all=True, append_images=[PIL_IMAGE.rotate(90)])
    with pytest.raises(ValueError, match=rf"a\{suffix}.*several pages"):
        images.checked(tmp_path / f"a{suffix}")
    with Image.open(tmp_path / f"a{suffix}") as image:
        with pytest.raises(ValueError, match="several pages"):
            images.checked(image)
        assert images.checked(image.copy()).shape == RGB.shape


@pytest.mark.parametrize(
    "suffix", [".png", ".jpg", ".tif", ".bmp", ".webp", ".gif", ".avif", ".ppm"]
)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_truncated_file_error_names_the_file(tmp_path, suffix, kept):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(PHOTO[:100, :100]).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"Can't read .*cut"):
        images.checked(path)


@pytest.mark.parametrize("side", [13000, 30000])
def test_declared_size_is_rejected_from_the_header(tmp_path, side):
    PIL_IMAGE.save(tmp_path / "a.bmp")
    data = bytearray((tmp_path / "a.bmp").read_bytes())
    data[18:26] = side.to_bytes(4, "little") * 2
    (tmp_path / "a.bmp").write_bytes(data)
    with pytest.raises(ValueError, match="150 megapixels"):
        images.checked(tmp_path / "a.bmp")


def test_array_dtypes_and_shapes_are_accepted():
    held = [RGB.astype("uint16") * 257, RGB / 255, PIL_IMAGE, keras.ops.convert_to_tensor(RGB)]
    for image in held:
        np.testing.assert_allclose(images.as_float(image), RGB / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (RGB.transpose(2, 0, 1), "channels-first"),
        (RGB[None], "batch"),
        (np.zeros((5, 5, 4), "uint8"), "alpha"),
        (np.zeros((0, 5)), "at least one"),
        (RGB.astype(float), "divide by 255"),
        (RGB / 127.5 - 1, r"must lie in \[0, 1\]"),
        (RGB.astype(int), "int64"),
        (np.full((2, 2), np.nan), "NaN"),
        (np.broadcast_to(np.uint8(0), (13000, 13000)), "150 megapixels"),
    ],
)
def test_a_bad_array_is_rejected_with_its_cause(image, cause):
    with pytest.raises(ValueError, match=cause):
        images.checked(image)


def save_tiff(tmp_path, samples, **options):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    return tmp_path / "a.tif"


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [(".png", "RGBA"), (".png", "LA"), (".tif", "RGBA"), (".webp", "RGBA"), (".gif", "RGBA")],
)
def test_black_text_on_transparency_is_composited_on_white(tmp_path, suffix, mode):
    is_text = RGB[..., 0] > 128
    image = Image.new(mode, PIL_IMAGE.size)
    image.putalpha(Image.fromarray(is_text).convert("L"))
    image.save(tmp_path / f"a{suffix}", lossless=True)
    for source in (tmp_path / f"a{suffix}", image):
        np.testing.assert_allclose(images.compute_luma(source), ~is_text, atol=1e-6)


def test_sixteen_bit_alpha_keeps_sixteen_bits(tmp_path):
    gray, alpha = DEEP[..., 0], DEEP[..., 1]
    premultiplied = np.rint(gray * (alpha / 65535)).astype("uint16")
    expected = premultiplied + (65535 - alpha)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([gray, alpha])))
    np.testing.assert_allclose(images.checked(tmp_path / "a.png"), expected.astype(int), atol=1)
    for samples, kind in (gray, "unassalpha"), (premultiplied, "assocalpha"):
        path = save_tiff(
            tmp_path, np.dstack([samples, alpha]), photometric="minisblack", extrasamples=[kind]
        )
        np.testing.assert_allclose(images.checked(path), expected.astype(int), atol=1)


def test_stated_range_becomes_full_range(tmp_path):
    samples = DEEP >> 4
    gray = samples[..., 0].copy()
    (tmp_path / "a.pgm").write_bytes(b"P5\n# camera\n5 7\n4095\n" + gray.astype(">u2").tobytes())
    (tmp_path / "a.ppm").write_bytes(b"P6 5 7 4095\n" + samples.astype(">u2").tobytes())
    np.testing.assert_allclose(images.as_float(tmp_path / "a.ppm"), samples / 4095, atol=1e-5)
    for source in tmp_path / "a.pgm", Image.open(tmp_path / "a.pgm"):
        np.testing.assert_allclose(images.as_float(source), gray / 4095, atol=1e-5)
    for options in {"bitspersample": 12}, {"extratags": [("MaxSampleValue", "H", 1, 4095)]}:
        path = save_tiff(tmp_path, gray, **options)
        np.testing.assert_allclose(images.as_float(path), gray / 4095, atol=1e-5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_of_avif_and_tiled_tiff(tmp_path, orientation):
    upright = PIL_IMAGE.copy()
    upright.getexif()[0x0112] = orientation
    upright.save(tmp_path / "a.avif", exif=upright.getexif(), quality=100, subsampling="4:4:4")
    expected = np.asarray(ImageOps.exif_transpose(upright), int)
    np.testing.assert_allclose(images.checked(tmp_path / "a.avif"), expected, atol=3)
    path = save_tiff(tmp_path, RGB, tile=(16, 16), extratags=[("Orientation", "H", 1, orientation)])
    np.testing.assert_array_equal(images.checked(path), expected)
    path = save_tiff(tmp_path, RGB, extratags=[("Orientation", "H", 1, orientation)])
    np.testing.assert_array_equal(images.checked(Image.open(path)), expected)


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (DEEP, {"compression": "zstd"}, DEEP),
        (DEEP, {"compression": "lzma"}, DEEP),
        (DEEP, {"compression": "lzw", "predictor": True, "bigtiff": True}, DEEP),
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, DEEP),
        (65535 - DEEP[..., 0], {"photometric": "miniswhite"}, DEEP[..., 0]),
        (np.float16(RGB[..., 0] / 255), {}, np.float16(RGB[..., 0] / 255)),
    ],
)
def test_tiff_encodings_decode_exactly(tmp_path, samples, options, expected):
    decoded = images.checked(save_tiff(tmp_path, samples, **options))
    np.testing.assert_array_equal(decoded, expected, strict=True)


@pytest.mark.parametrize("compression", [None, "jpeg"])
@pytest.mark.parametrize("mode", ["RGB", "YCbCr", "CMYK"])
def test_tiff_color_spaces_become_rgb(tmp_path, mode, compression):
    options = {"compression": compression, "quality": 100} if compression else {}
    PIL_IMAGE.convert(mode).save(tmp_path / "a.tif", **options)
    assert np.abs(images.checked(tmp_path / "a.tif") - RGB.astype(int)).mean() < 2


@pytest.mark.parametrize("step", [1, -1])
def test_tiff_thumbnail_is_ignored(tmp_path, step):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for samples, subfile_type in [(RGB, 0), (RGB[::4, ::4], 1)][::step]:
            writer.write(samples, subfiletype=subfile_type)
    np.testing.assert_array_equal(images.checked(tmp_path / "a.tif"), RGB)


def test_camera_jpeg_with_a_preview_reads_as_its_first_frame(tmp_path):
    PIL_IMAGE.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[PIL_IMAGE.reduce(4)])
    assert images.checked(tmp_path / "a.jpg").shape == RGB.shape


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (DEEP[..., :2], {"photometric": "minisblack", "planarconfig": "contig"}, "2 gray bands"),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, "3 gray bands"),
        (np.stack([RGB[..., 0]] * 5), {"imagej": True, "truncate": True}, "several pages"),
        (RGB, {"photometric": "cielab"}, "CIELAB"),
        (RGB[..., 0].astype("int16"), {}, "int16"),
    ],
)
def test_tiff_without_one_displayable_image_is_rejected(tmp_path, samples, options, cause):
    with pytest.raises(ValueError, match=cause):
        images.checked(save_tiff(tmp_path, samples, **options))


@pytest.mark.parametrize("compression", ["zlib", "lzw", "png"])
@pytest.mark.parametrize("offset", [2000, 50_000, 100_000])
def test_zeroed_compressed_data_is_rejected(tmp_path, compression, offset):
    if compression == "png":
        Image.fromarray(PHOTO[:300, :300]).save(path := tmp_path / "a.png")
    else:
        path = save_tiff(tmp_path, PHOTO[:300, :300], compression=compression)
    data = bytearray(path.read_bytes())
    data[offset : offset + 4096] = bytes(4096)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="Can't read"):
        images.checked(path)


def test_binary_pgm_written_in_text_mode_is_rejected(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5\r\n2 1\r\n255\r\nab")
    with pytest.raises(ValueError, match="binary mode"):
        images.checked(tmp_path / "a.pgm")


def test_heic_is_rejected_by_name(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(ValueError, match="HEIC is not supported"):
        images.checked(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("error")
def test_pillow_does_not_warn_within_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    for suffix in (".png", ".jpg", ".bmp", ".webp", ".gif", ".tif"):
        PIL_IMAGE.save(tmp_path / f"a{suffix}")
        assert images.checked(tmp_path / f"a{suffix}").shape == RGB.shape


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(data=st.data())
def test_corrupt_bytes_give_an_image_or_an_error_that_names_the_file(
    tmp_path_factory, suffix, data
):
    path = tmp_path_factory.getbasetemp() / f"fuzzed{suffix}"
    Image.fromarray(RGB[:4, :5]).save(path)
    path.write_bytes(data.draw(corrupt_bytes(path.read_bytes())))
    try:
        assert images.as_float(path).max() <= 1
    except ValueError as error:
        assert path.name in str(error)
