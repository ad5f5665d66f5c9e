"""Raw measurements and patterns from other programs' files."""

import re

import numpy as np
import pytest
import scipy.io
from PIL import Image
from support import GREY, SMALL_MODELS, perturb_weights

from cskeras import BlockSampling, images, zoo
from cskeras.calibration.pattern_source import PatternSource

pytestmark = pytest.mark.portable

IMAGE = GREY[100:116, 200:224]
PATTERNS = BlockSampling.gaussian(0.3, 8, seed=5).patterns()
FLAT, BY_COLUMNS = PATTERNS.reshape(20, 64), PATTERNS.reshape(20, 64, order="F")
VALUES = BlockSampling.from_patterns(PATTERNS).measure(IMAGE[..., None] / np.float32(255))


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("presets") / "any"
    zoo.save(perturb_weights(SMALL_MODELS["unrolled-any"]()), directory)
    return directory


@pytest.fixture(scope="module")
def expected(preset):
    model = zoo.load(preset, sampling=BlockSampling.from_patterns(PATTERNS))
    return images.as_uint8(model.reconstruct(VALUES))


def save(name, **arrays):
    if name.endswith(".mat"):
        scipy.io.savemat(name, arrays)
    elif name.endswith(".npz"):
        np.savez(name, **arrays)
    else:
        np.save(name, *arrays.values())


@pytest.mark.parametrize(
    ("suffix", "patterns", "values", "options"),
    [
        (".npy", PATTERNS, VALUES, ""),
        (".npz", FLAT, VALUES, ""),
        (".npy", BY_COLUMNS, VALUES, "--column-major"),
        (".npy", PATTERNS, VALUES * 50 + 9, "--gain 50 --offset 9"),
        (".mat", PATTERNS.transpose(1, 2, 0), VALUES.transpose(2, 0, 1), ""),
        (".mat", FLAT, VALUES, "--row-major"),
        (".mat", BY_COLUMNS, VALUES.reshape(6, 20, order="F").T, "--column-major --size 16 24"),
    ],
)
def test_every_layout_gives_the_same_image(
    run, preset, expected, suffix, patterns, values, options
):
    save(f"phi{suffix}", Phi=patterns)
    save(f"y{suffix}", y=values)
    command = f"reconstruct y{suffix} --patterns phi{suffix} -o out.png --model {preset} {options}"
    run(*command.split())
    np.testing.assert_allclose(Image.open("out.png"), expected, atol=1)


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"Phi": FLAT}, "", "ambiguous.*--column-major"),
        ({"Phi": np.ones((8, 8, 8))}, "", "ambiguous.*--column-major"),
        ({"Phi": PATTERNS, "y": VALUES}, "", r"Phi \(20, 8, 8\), y.*--patterns-name"),
        ({"Phi": PATTERNS[:19]}, "", r"With 19 patterns"),
        ({"Phi": PATTERNS * 100}, "", "nearly black.*--gain"),
        ({"Phi": PATTERNS}, "--ratio 0.1", "sets its own ratio"),
    ],
)
def test_ambiguous_input_is_rejected_with_its_cause(run, preset, tmp_path, arrays, options, cause):
    save("phi.mat", **arrays)
    save("y.npy", y=VALUES)
    command = f"reconstruct y.npy --patterns phi.mat -o out.png --model {preset} {options}"
    assert re.search(cause, run(*command.split(), status=1))
    assert not (tmp_path / "out.png").exists()


def test_a_directory_may_hold_its_patterns_and_each_gain_is_reported(run, preset, tmp_path):
    (tmp_path / "lab").mkdir()
    for name, array in {"patterns": PATTERNS, "a": VALUES * 30, "b": VALUES * 0.02}.items():
        np.save(f"lab/{name}.npy", array)
    command = f"reconstruct lab --patterns lab/patterns.npy --gain auto -o out --model {preset}"
    assert run(*command.split()).count("with gain") == 2


def test_built_in_family_round_trip(run, preset):
    Image.fromarray(IMAGE).save("a.png")
    family = ("--patterns", "cake-cutting", "--block-size", 8, "--model", preset)
    run("patterns", *family, "--ratio", 0.5, "-o", "phi.npy")
    run("measure", "a.png", *family, "--ratio", 0.5, "--noise", 0.01, "-o", "y.npz")
    assert np.load("phi.npy").shape == (32, 8, 8)
    assert "--patterns" in run("reconstruct", "y.npz", "-o", "b.png", status=1)
    assert "never rescaled" in run(
        "reconstruct", "y.npz", *family, "--gain", 2, "-o", "b.png", status=1
    )
    run("reconstruct", "y.npz", *family, "-o", "b.png")
    np.save("raw.npy", np.load("y.npz")["values"])
    run("reconstruct", "raw.npy", *family, "-o", "c.png")
    np.testing.assert_array_equal(Image.open("b.png"), Image.open("c.png"))


@pytest.mark.parametrize(
    ("shape", "options", "expected_shape"),
    [
        ((400, 256), "--row-major", (400, 16, 16)),
        ((400, 256), "--block-size 16", (400, 16, 16)),
        ((400, 256), "--block-size 20", (256, 20, 20)),
        ((256, 400), "--column-major", (256, 20, 20)),
        ((256, 64), "--row-major", (64, 16, 16)),
        ((256, 256), "--block-size 16", (256, 16, 16)),
    ],
)
def test_flat_patterns_are_indexed_by_the_right_axis(run, shape, options, expected_shape):
    np.save("phi.npy", np.random.default_rng(0).integers(0, 2, shape))
    run("patterns", "--patterns", "phi.npy", *options.split(), "-o", "out.npy")
    assert np.load("out.npy").shape == expected_shape


@pytest.mark.parametrize(("shape", "cause"), [((400, 256), "each row"), ((256, 256), "k-space")])
def test_ambiguous_flat_patterns_are_rejected(run, shape, cause):
    np.save("phi.npy", np.random.default_rng(0).random(shape) < 0.2)
    message = run("patterns", "--patterns", "phi.npy", "-o", "out.npy", status=1)
    assert cause in message and "--block-size 16" in message


@pytest.mark.parametrize("family", ["gaussian", "binary", "sequency"])
@pytest.mark.parametrize("pattern_axis", [0, 2])
def test_infer_pattern_count_finds_the_pattern_axis(family, pattern_axis):
    sampling = PatternSource(family).load_sampling(0.1)
    for image in GREY[100:228, 200:392], GREY[:32, :64], GREY:
        values = sampling.measure(image[..., None] / np.float32(255))
        array = np.moveaxis(30 * values + 500, 2, pattern_axis)
        assert PatternSource(family).fit_measurements(array, None, False).pattern_counts == (103,)


def test_family_measurements_with_the_pattern_axis_first(run, preset):
    values = BlockSampling.gaussian(0.1, 32).measure(GREY[100:228, 200:392, None] / np.float32(255))
    command = f"reconstruct y.npy --patterns gaussian --gain 1 --model {preset} -o"
    for array, output in (values, "last.png"), (values.transpose(2, 0, 1), "first.png"):
        np.save("y.npy", array)
        run(*command.split(), output)
    assert Image.open("first.png").size == (192, 128)
    np.testing.assert_array_equal(Image.open("first.png"), Image.open("last.png"))
    np.save("y.npy", np.random.default_rng(0).normal(size=(103, 4, 6)))
    assert "--size" in run(*command.split(), "noise.png", status=1)


def test_a_pickle_is_never_opened(run, preset):
    np.save("y.npy", np.array([{}, {}]), allow_pickle=True)
    message = run("reconstruct", "y.npy", "--model", preset, "-o", "b.png", status=1)
    assert "Can't read y.npy" in message
