"""From a single-pixel camera's files to the image, in one command."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image
from support import GREY, SHARED, needs_shared

from cskeras import BlockSampling, UnrolledAny, zoo

pytestmark = pytest.mark.portable

LAB = SHARED / "data" / "lab"
SCENE = GREY[64:192:8, 160:288:8] / np.float32(255)
RASTER = BlockSampling.hadamard(1, 16, "raster")
GRID = RASTER.measure(SCENE[..., None]).reshape(16, 16)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("presets") / "any"
    zoo.save(UnrolledAny(BlockSampling.gaussian(0.5, 4), width=4, depth=1), directory)
    return directory


@pytest.fixture
def decode(run, preset):
    def reconstruct(arguments, output="out.npy", status=0):
        command = f"reconstruct {arguments} --model {preset} -o {output} --overwrite"
        printed = run(*command.split(), status=status)
        assert Path(output).exists() == (status == 0)
        return np.load(output) if status == 0 and output == "out.npy" else printed

    return reconstruct


def reconstruct_scene(preset, sampling):
    model = zoo.load(preset, sampling=sampling)
    return model.reconstruct(model.measure(SCENE), noise=0, clip=False)


def test_zero_filled_part_of_a_raster_grid_is_unmeasured(decode, preset):
    np.savetxt("grid.txt", np.pad(GRID[:8, :8], (0, 8)))
    expected = reconstruct_scene(preset, BlockSampling.hadamard(0.25, 16, "square"))
    np.testing.assert_allclose(decode("grid.txt --patterns raster --noise 0"), expected, atol=0.01)


def test_size_makes_a_square_array_a_list_of_blocks(decode, preset):
    model = zoo.load(preset, sampling=BlockSampling.hadamard(1 / 16, 16, "raster"))
    measured = model.measure(GREY[64:128, 160:224])
    np.save("y.npy", measured.values.reshape(16, 16))
    actual = decode("y.npy --patterns raster --block-size 16 --size 64 64 --gain 1")
    np.testing.assert_allclose(actual, model.reconstruct(measured, clip=False), atol=1e-5)


def test_column_of_pairs_prints_its_calibration(decode):
    frames = np.column_stack([GRID[0, 0] + GRID.ravel(), GRID[0, 0] - GRID.ravel()]).ravel() / 2
    counts = 100 * frames * np.linspace(0.99, 1.01, 512) + 7
    counts += np.random.default_rng(0).normal(0, 5, 512)
    lines = [f"{i / 8};{i % 3};{y:.2f}".replace(".", ",") for i, y in enumerate(counts)]
    Path("y.csv").write_text("\n".join(["Scan 1", "Time;Trigger;Signal", *lines]))
    arguments = "y.csv --patterns raster --block-size 16 --gain 100 --offset 7"
    assert "'Trigger', 2 'Signal'" in decode(arguments, status=1)
    assert "--differential" in decode(f"{arguments} --column signal", status=1)
    arguments += " --column signal --differential interleaved"
    np.testing.assert_allclose(decode(arguments), SCENE, atol=0.02)
    printed = re.search(r"gain 100, offset 7, drift 2.0%, noise (\S+)", decode(arguments, "a.png"))
    assert float(printed[1]) == pytest.approx(5, rel=0.15)


def test_two_columns_are_the_frames_of_each_pair(decode):
    np.savetxt("y.txt", np.column_stack([GRID[0, 0] + s * GRID.ravel() for s in (1, -1)]) / 2)
    actual = decode("y.txt --patterns raster --block-size 16 --differential interleaved")
    np.testing.assert_allclose(actual, SCENE, atol=0.01)


@pytest.mark.parametrize(
    ("options", "correction"),
    [
        ("--patterns natural --differential split --gain auto-negative", "--patterns raster"),
        ("--patterns raster --differential interleaved --gain -1", "--differential split"),
        ("--patterns raster --differential split --gain auto", "--gain auto-negative"),
    ],
)
def test_wrong_layout_is_rejected_with_its_option(decode, options, correction):
    np.save("y.npy", np.concatenate([GRID[0, 0] + s * GRID.ravel() for s in (-1, 1)]) / 2)
    (line,) = decode(f"y.npy --block-size 16 {options}", status=1).splitlines()
    assert correction in line
    actual = decode("y.npy --block-size 16 --patterns raster --differential split --gain -1")
    np.testing.assert_allclose(actual, SCENE, atol=0.01)


def test_fourier_pairs_are_not_accepted_as_four_phase_steps(decode):
    values = BlockSampling.fourier(0.5, 16).measure(SCENE[..., None]).ravel()
    np.save("y.npy", np.column_stack([values[0] + values, values[0] - values]).ravel() / 2)
    message = decode("y.npy --patterns fourier --block-size 16 --phase-steps 4", status=1)
    assert "--differential interleaved" in message


def test_no_check_decodes_a_wrong_layout(decode):
    np.save("y.npy", GRID.ravel())
    arguments = "y.npy --block-size 16 --patterns natural --gain 1 --noise 0"
    assert "--no-check" in decode(arguments, status=1)
    image = decode(f"{arguments} --no-check")
    measured = BlockSampling.hadamard(1, 16, "natural").measure(image[..., None])
    np.testing.assert_allclose(measured.ravel(), GRID.ravel(), atol=0.1)


def test_frequencies_file_with_repeats_and_phase_steps(decode, preset):
    frequencies = np.array([(v, u) for u in range(5) for v in range(-4, 5)])
    np.savetxt("f.csv", frequencies, "%d", ",", header="down,across", comments="")
    angles = 2 * np.pi * np.tensordot(frequencies, np.mgrid[:16, :16], 1) / 16
    frames = 1 + np.cos(angles[:, None] + 2 * np.pi * np.arange(3)[:, None, None] / 3)
    np.save("y.npy", np.tensordot(frames / 2, SCENE).ravel())
    arguments = "y.npy --patterns fourier --frequencies f.csv --phase-steps 3"
    assert "--block-size" in decode(arguments, status=1)
    expected = reconstruct_scene(preset, BlockSampling.fourier(None, 16, frequencies))
    np.testing.assert_allclose(decode(f"{arguments} --block-size 16"), expected, atol=1e-3)


@pytest.mark.parametrize("options", ["", "--numbered --format bmp --device-size 40 70"])
def test_exported_frames_decode_their_own_measurements(run, decode, preset, options):
    run(*f"patterns --patterns walsh --block-size 16 --ratio 0.5 -o frames {options}".split())
    sampling = BlockSampling.hadamard(0.5, 16, "walsh")
    pairs = np.stack([sampling.patterns() > 0, sampling.patterns() < 0], axis=1)
    np.save("y.npy", np.tensordot(pairs, SCENE).ravel())
    arguments = "y.npy --patterns frames --differential interleaved --noise 0"
    np.testing.assert_allclose(decode(arguments), reconstruct_scene(preset, sampling), atol=0.01)
    if not options:
        Path("frames/patterns.json").unlink()
        np.testing.assert_allclose(
            decode(arguments), reconstruct_scene(preset, sampling), atol=0.01
        )


def test_rectangular_binary_patterns_with_complements(decode):
    patterns, scene = np.random.default_rng(0).random((140, 8, 16)) < 0.5, SCENE[4:12]
    scipy.io.savemat("phi.mat", {"phi": np.moveaxis(patterns, 0, -1)})
    np.save("y.npy", np.tensordot(np.concatenate([patterns, ~patterns]), scene))
    actual = decode("y.npy --patterns phi.mat --differential split")
    np.testing.assert_allclose(actual, scene, atol=0.01)


def test_stack_and_color_outputs_are_unclipped(decode):
    scales = np.array([0.5, 1, 2])
    np.save("y.npy", GRID.reshape(-1, 1) * scales)
    arguments = "y.npy --patterns raster --block-size 16 --gain 1 --noise 0"
    np.testing.assert_allclose(decode(arguments), SCENE[..., None] * scales, atol=0.01)
    arguments += " --stack-axis 1"
    stack = decode(arguments)
    np.testing.assert_allclose(stack, scales[:, None, None] * SCENE, atol=0.01)
    assert "3 images of 16×16" in decode(arguments, "out.mat")
    np.testing.assert_array_equal(scipy.io.loadmat("out.mat")["image"], stack)
    decode(f"{arguments} --bits 32", "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), stack)
    decode(arguments, "out.png")
    tile = np.asarray(Image.open("out.png"))[:16, 16:]
    np.testing.assert_allclose(tile / 255, stack[1], atol=0.002)
    np.save("y.npy", np.stack([np.load("y.npy")] * 3, axis=1))
    decode(arguments, "color.png")
    tile = np.asarray(Image.open("color.png"))[:16, 16:]
    np.testing.assert_allclose(tile / 255, np.dstack(stack.clip(0, 1)), atol=0.003)


def test_directory_of_text_files_with_another_output_format(decode):
    Path("in").mkdir()
    np.savetxt("in/a.txt", GRID)
    decode("in --patterns raster --noise 0 --format npy", "out")
    np.testing.assert_allclose(np.load("out/a.npy"), SCENE, atol=0.01)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hadamard_pairs_8_bands.npy", "raster --differential interleaved --stack-axis 1"),
        (
            "fourier_four_step.npy",
            f"fourier --block-size 51 --frequencies {LAB / 'fourier_frequencies.csv'} "
            "--differential interleaved",
        ),
        ("walsh_grid.txt", "raster --offset auto"),
    ],
    ids=["pairs", "fourier", "grid"],
)
def test_real_recording_predicts_held_out_measurements(run, name, options):
    """A tenth of the patterns become NaN, and the image predicts their measurements."""
    if is_grid := name.endswith(".txt"):
        raw, sampling = np.loadtxt(LAB / name), BlockSampling.hadamard(1, 64, "raster")
        measured = raw.reshape(-1, 1).copy()
    else:
        raw, sampling = np.load(LAB / name), BlockSampling.hadamard(1, 32, "raster")
        measured = (raw[::2] - raw[1::2]).reshape(len(raw) // 2, -1)
    if name.startswith("fourier"):
        frequencies = np.loadtxt(LAB / "fourier_frequencies.csv", delimiter=",", skiprows=1)
        sampling = BlockSampling.fourier(None, 51, frequencies)
    is_held_out = (np.arange(len(measured)) % 10 == 7) & measured.any(axis=1)
    raw[is_held_out.reshape(raw.shape) if is_grid else is_held_out.repeat(2)] = np.nan
    np.save("y.npy", raw)
    printed = run(*f"reconstruct y.npy --patterns {options} --gain auto -o out.npy".split())
    gain, offset = map(float, re.search(r"gain (\S+), offset (\S+),", printed).groups())

    linear = zoo.load("unrolled-any", sampling=sampling).linear_estimate(
        raw,
        gain=gain,
        offset=offset,
        differential=None if is_grid else "interleaved",
        stack_axis=1 if measured.shape[1] > 1 else None,
        clip=False,
    )

    def compute_error(stack):
        planes = stack.reshape(-1, *sampling.block_shape, 1)
        predicted = np.column_stack([sampling.measure(plane).ravel() for plane in planes])
        return np.sqrt(np.mean((gain * predicted + offset - measured)[is_held_out] ** 2))

    network_error, linear_error = compute_error(np.load("out.npy")), compute_error(linear)
    print(f"{name}: linear {linear_error:.1f}, unrolled-any {network_error:.1f}")
    assert network_error <= linear_error
