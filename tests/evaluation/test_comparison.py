import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from support import GREY, PHOTO, SMALL_MODELS

import cskeras
from cskeras import BlockSampling, SpectralSampling, compare, evaluate, plots, zoo
from cskeras.baselines import Linear, TotalVariation
from cskeras.cli import main
from cskeras.evaluation import comparing, published

pytestmark = pytest.mark.portable

IMAGES = [GREY[100:140, 200:248], GREY[300:340, 200:248]]


def make_linear(ratio):
    return Linear(SpectralSampling(ratio))


def read_rows(comparison):
    return [line.strip("| ").split(" | ") for line in comparison.to_markdown().splitlines()[4:]]


def test_results_equal_separate_evaluations():
    fixed = Linear(BlockSampling.gaussian(0.5, 8))
    models = {"function": make_linear, "fixed": fixed, "list": [make_linear(0.2), fixed]}
    comparison = compare(models, iter(IMAGES), ratios=[0.25, 0.1])
    expected = {
        ("function", 0.25): make_linear(0.25),
        ("function", 0.1): make_linear(0.1),
        ("fixed", 0.5): fixed,
        ("list", 0.2): make_linear(0.2),
        ("list", 0.5): fixed,
    }
    assert [(result.method, result.ratio) for result in comparison.results] == list(expected)
    for result, model in zip(comparison.results, expected.values(), strict=True):
        report = evaluate(model, IMAGES)
        assert (result.psnr, result.ssim) == (report.psnr, report.ssim)
        assert result.true_ratio == report.ratio
    assert [row[1] for row in read_rows(comparison)] == ["10%", "20%", "25%", "50%", "50%"]


def test_ratios_apply_to_a_model_unless_it_has_given_patterns():
    def list_ratios(entry):
        return [model.sampling.ratio for _, model in comparing._expand_models("", entry, [0.04])]

    given = SMALL_MODELS["unrolled-any"]()
    assert list_ratios(given) == [given.sampling.ratio]
    assert list_ratios(SMALL_MODELS["unrolled"]()) == list_ratios("unrolled-any") == [0.04]


def test_gray_and_color_models_share_one_color_convention():
    models = {"color": Linear(BlockSampling(0.25, 4, channels=3)), "gray": make_linear(0.25)}
    reports = compare(models, PHOTO[:16, :16]).reports.values()
    assert [report.colour for report in reports] == ["luma-16-235"] * 2


@pytest.mark.filterwarnings("ignore:Notes on the scores")
def test_exactly_reconstructed_image_is_excluded_for_every_method():
    inexact = Linear(BlockSampling.gaussian(0.05, 8))
    images = [*IMAGES, np.zeros((16, 16))]
    comparison = compare({"exact": make_linear(0.25), "inexact": inexact}, images)
    assert [np.isfinite(r.scores[2].psnr) for r in comparison.reports.values()] == [False, True]
    assert comparison.results[1].psnr == evaluate(inexact, IMAGES).psnr


def test_command_accepts_only_the_ratio_of_a_fixed_model(image_directory, small_preset, tmp_path):
    command = (
        f"evaluate {image_directory}/0.png --model {small_preset} -o {tmp_path}/table.tex --ratio"
    )
    assert [main([*command.split(), ratio]) for ratio in ("0.1", "0.25")] == [1, 0]
    assert r"& 25\% &" in (tmp_path / "table.tex").read_text()


def test_every_format_escapes_names(tmp_path):
    name = "=[my_net] 10% & $x^2$ \\ #1 {~}\n"
    comparison = compare({name: make_linear(0.1)}, {"a_b": IMAGES, "<c>": IMAGES[0]})
    for suffix in ("tex", "csv", "md", "json"):
        comparison.save(tmp_path / f"table.{suffix}")
    latex = (tmp_path / "table.tex").read_text()
    assert (
        r"={[}my\_net{]} 10\% \& \$x\textasciicircum{}2\$ \textbackslash{} \#1 "
        r"\{\textasciitilde{}\}\textbackslash{}n & 10\% & 10.00\% & "
    ) in latex
    assert r"a\_b & \textless{}c\textgreater{} & Average \\" in latex
    first, second = csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text()))
    assert first["method"].startswith("'=[my_net]")
    average = (float(first["psnr"]) + float(second["psnr"])) / 2
    assert read_rows(comparison)[0][-1].startswith(f"{average:.2f} / ")
    assert json.loads((tmp_path / "table.json").read_text())["results"][0]["method"] == name
    assert "[my_net]" in str(comparison)
    for figure in (comparison.plot_psnr(), comparison.plot_crops()):
        plots.save(figure, tmp_path / "figure.png")
    with pytest.raises(ValueError, match=r"\.tex"):
        comparison.save(tmp_path / "table.txt")


def test_published_rows_are_marked_and_have_true_ratios():
    comparison = compare({"mine": make_linear(0.1)}, {"Set11": IMAGES}, published=True)
    rows = {row[0]: row[1:] for row in read_rows(comparison)}
    assert rows[f"{published.CSFORMER_PAPER} (quoted)"] == ["10%", "38.35%", "30.66 / 0.9027"]
    assert rows["IDM (quoted)"] == ["10%", "10.00%", "32.92"]
    assert {result.ratio for result in comparison.results} == {0.1}


def test_published_csformer_rows_match_its_averages_and_our_protocol():
    rows = [r for r in published.load_published_results() if r.method == published.CSFORMER_PAPER]
    averages = [np.mean([r.psnr for r in rows if r.ratio == ratio]) for ratio in published.RATIOS]
    assert averages == pytest.approx([23.21, 27.41, 30.72, 34.97, 40.32], abs=0.005)
    # Set11 has nine images of side 256 and two of side 512.
    counts = [cskeras.evaluation.sliding._count_distinct_blocks(n, 16) for n in (256, 512)]
    factor = (9 * (counts[0] / 16) ** 2 + 2 * (counts[1] / 32) ** 2) / 11
    expected = [factor * count / 256 for count in (3, 11, 26, 64, 128)]
    assert [r.true_ratio for r in rows if r.set == "Set11"] == pytest.approx(expected, abs=1e-4)


def test_figures_show_the_results_and_the_chosen_crop():
    comparison = compare({"linear": make_linear}, IMAGES, ratios=[0.25, 0.1], example="1")
    (line,) = comparison.plot_psnr().axes[0].lines
    expected = sorted([result.true_ratio, result.psnr] for result in comparison.results)
    assert line.get_xydata().tolist() == expected
    model = make_linear(0.1)
    crop = comparison.plot_crops((4, 8, 16)).axes[2].images[0].get_array()
    np.testing.assert_allclose(crop, model.reconstruct(model.measure(IMAGES[1]))[4:20, 8:24])
    with pytest.raises(ValueError, match="inside the 40×48 image"):
        comparison.plot_crops((30, 0, 16))


def test_default_crop_covers_the_detailed_region():
    image = np.zeros((128, 128))
    image[81:111:2, 11:41] = 1
    (box,) = plots.plot_zoomed_crops(image, [{"same": (1, image)}]).axes[0].patches
    assert box.get_xy() == pytest.approx((10, 80), abs=2)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({}, {}, "at least one name"),
        ({"a": make_linear}, {}, "with `ratios`, a function"),
        ({"a": make_linear}, {"ratios": 0.1, "stride": 32}, "has the option 'stride'"),
        ({"a": make_linear}, {"ratios": 0.1, "example": "x.png"}, "an image's name"),
        ({"a": make_linear}, {"ratios": 0.1, "published": True}, "a set named"),
        ({"a": make_linear}, {"ratios": 0.1, "published": True, "crop": 8}, "without `crop`"),
    ],
)
def test_invalid_arguments_are_rejected(models, options, message):
    with pytest.raises(ValueError, match=message):
        compare(models, IMAGES, **options)


def test_command_compares_models_and_writes_every_output(
    image_directory, small_preset, monkeypatch
):
    monkeypatch.chdir(image_directory.parent)
    command = (
        f"evaluate photos --model {small_preset} --model linear --model tv --ratio 0.1 "
        "--ratio 0.25 --crop 32 -o table.json --plot psnr.pdf --zoom crops.png --zoom-image 2.png"
    )
    assert main(command.split()) == 0
    results = json.loads(Path("table.json").read_text())["results"]
    psnr = {(result["method"], result["ratio"]): result["psnr"] for result in results}
    assert len(psnr) == 5
    tv = TotalVariation(BlockSampling.gaussian(0.1))
    assert psnr["tv", 0.1] == evaluate(tv, image_directory, crop=32).psnr
    assert (
        psnr[str(small_preset), 0.25]
        == evaluate(zoo.load(small_preset), image_directory, crop=32).psnr
    )
    assert Path("psnr.pdf").read_bytes().startswith(b"%PDF") and Path("crops.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--zoom photos/0.png --overwrite", "overwrite the input"),
        ("--plot a.png --zoom a.png", "different files"),
        ("--plot a.txt", "for a figure"),
    ],
)
def test_command_rejects_unsafe_outputs(options, message, image_directory, monkeypatch, capsys):
    monkeypatch.chdir(image_directory.parent)
    assert main(f"evaluate photos --model linear {options}".split()) == 1
    assert message in capsys.readouterr().err
