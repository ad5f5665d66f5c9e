import json

import numpy as np
import pytest
from PIL import Image

from cskeras import BlockSampling, SpectralSampling, save_patterns
from cskeras.io import pattern_files

CASES = {
    "binary": (BlockSampling.binary(0.1, 8), None, 1),
    "hadamard": (BlockSampling.hadamard(0.1, 8), None, 1),
    "gaussian": (BlockSampling.gaussian(0.1, 8), None, 16),
    "color": (BlockSampling(0.1, 4, 3), None, 8),
    "fourier": (BlockSampling.fourier(0.2, 7), None, 16),
    "rectangular": (BlockSampling(0.1, (4, 9)), None, 16),
    "spectral": (SpectralSampling(0.2), (6, 9), 16),
}


@pytest.mark.parametrize("name", CASES)
def test_the_array_and_the_images_take_the_samplings_measurements(name, tmp_path):
    sampling, shape, bits = CASES[name]
    count = save_patterns(sampling, tmp_path / "phi.npy", shape)
    patterns = np.load(tmp_path / "phi.npy")
    scene = np.random.default_rng(0).random(patterns.shape[1:], "float32")
    expected = sampling.measure(np.atleast_3d(scene)).ravel()
    np.testing.assert_allclose(patterns.reshape(count, -1) @ scene.ravel(), expected, atol=1e-4)

    save_patterns(sampling, tmp_path / "frames", shape)
    manifest = json.loads((tmp_path / "frames" / "patterns.json").read_text())
    frames = np.array([Image.open(f) for f in sorted(tmp_path.glob("frames/*.png"))], float)
    signed_levels = frames[1::2] - frames[::2] if manifest["signed"] else frames
    step = manifest["white"] / (2**bits - 1)
    assert manifest["bits"] == bits
    tolerance = step * (bits > 1) * (1.01 if name == "fourier" else 0.51)
    np.testing.assert_allclose(signed_levels * step, patterns, atol=tolerance)
    actual = pattern_files.read_images(tmp_path / "frames", 100, 100)
    np.testing.assert_allclose(actual, patterns, atol=tolerance + 1e-6)


@pytest.mark.parametrize(
    ("numbered", "names"), [(False, ["0000-plus", "0000-minus"]), (True, ["0000", "0001"])]
)
def test_device_frames_are_enlarged_centered_and_listed_in_order(tmp_path, numbered, names):
    sampling, directory = CASES["hadamard"][0], tmp_path / "frames"
    save_patterns(sampling, directory, device_size=(26, 40), format="bmp", numbered=numbered)
    order = json.loads((directory / "patterns.json").read_text())["display_order"]
    assert order[:2] == [f"{name}.bmp" for name in names]
    frames = np.array([Image.open(directory / name) for name in order])
    expected = np.pad(sampling.patterns().repeat(3, 1).repeat(3, 2), ((0, 0), (1, 1), (8, 8)))
    np.testing.assert_array_equal(frames[::2], expected > 0, strict=True)
    np.testing.assert_array_equal(frames[1::2], expected < 0)


def test_dithered_fourier_frames_average_to_the_patterns(tmp_path):
    sampling, directory = BlockSampling.fourier(0.2, 8), tmp_path / "frames"
    save_patterns(sampling, directory, device_size=(96, 96), dither=True)
    plus, minus = (np.array(Image.open(directory / f"0002-{s}.png")) for s in ("plus", "minus"))
    np.testing.assert_array_equal(plus, ~minus)
    error = pattern_files.read_images(directory, 100, 100) - sampling.patterns()
    assert abs(error).max() < 0.1


def test_other_programs_frames_are_sorted_by_number_and_reduced(tmp_path):
    patterns = np.random.default_rng(0).random((12, 4, 6)) < 0.5
    for index, pattern in enumerate(patterns):
        frame = np.pad(pattern.repeat(5, 0).repeat(5, 1), ((3, 9), (7, 0)))
        Image.fromarray(frame).convert("RGB").save(tmp_path / f"mask{index + 1}.png")
    np.testing.assert_array_equal(pattern_files.read_images(tmp_path, 100, 100), patterns)
    Image.new("L", (5, 5)).save(tmp_path / "mask13.png")
    with pytest.raises(ValueError, match=r"mask13.png: expected .* \(32, 37\); got \(5, 5\)"):
        pattern_files.read_images(tmp_path, 100, 100)


def test_export_with_a_missing_frame_is_rejected(tmp_path):
    save_patterns(CASES["hadamard"][0], tmp_path / "frames")
    (tmp_path / "frames/0003-plus.png").unlink()
    with pytest.raises(ValueError, match="lists 14 images, and the directory has 13"):
        pattern_files.read_images(tmp_path / "frames", 100, 100)


@pytest.mark.parametrize(
    ("name", "path", "options", "cause"),
    [
        ("binary", "frames", {"shape": (64, 64)}, "--device-size"),
        ("binary", "frames", {"device_size": (4, 64)}, r"at least \(8, 8\)"),
        ("binary", "phi.npy", {"numbered": True}, "need a directory"),
        ("fourier", "frames", {"format": "bmp"}, "--dither"),
        ("color", "frames", {"dither": True}, "have color"),
    ],
)
def test_inapplicable_option_is_rejected(tmp_path, name, path, options, cause):
    with pytest.raises(ValueError, match=cause):
        save_patterns(CASES[name][0], tmp_path / path, **options)
    assert not any(tmp_path.iterdir())


def test_existing_directory_and_missing_shape_are_rejected(tmp_path):
    with pytest.raises(FileExistsError):
        save_patterns(CASES["binary"][0], tmp_path)
    with pytest.raises(ValueError, match="need its size"):
        save_patterns(SpectralSampling(0.1), tmp_path / "phi.npy")
    with pytest.raises(ValueError, match="over the limit"):
        save_patterns(SpectralSampling(0.1), tmp_path / "phi.npy", (512, 512))
