"""The presets that ship."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import GREY, PHOTO, make_crops

from cskeras import BlockSampling, evaluate, hardware, zoo
from cskeras.estimation.linear import get_operator
from cskeras.metrics import psnr
from cskeras.zoo import cards

PRESETS_WITH_A_TESTED_TRUNK = {"csformer-r1", "csformer-r4", "csformer-r50"}
# The image's gain and offset, and the standard deviation of the measurement noise.
CONDITIONS = {
    "unchanged": (1, 0, 0),
    "dark-4": (1 / 4, 0, 0),
    "dark-16": (1 / 16, 0, 0),
    "dark-256": (1 / 256, 0, 0),
    "bright": (1 / 4, 3 / 4, 0),
    "low-contrast": (1 / 16, 15 / 32, 0),
    "noisy": (1, 0, 0.1),
}


@pytest.fixture(scope="module", params=zoo.names())
def model(request):
    return zoo.load(request.param)


def crop_test_image(model):
    return PHOTO[:128, 150:278] if model.sampling.channels == 3 else GREY[64:192, 180:308]


def test_the_named_presets_ship_within_the_budget():
    assert {"csformer-r10", "sda-r25"} <= set(zoo.names())
    files = filter(Path.is_file, zoo.locate("sda-r25").parent.rglob("*"))
    assert sum(file.stat().st_size for file in files) < 36e6


def test_known_outputs(model):
    known = np.load(zoo.locate(model.preset) / "known.npz")
    y = model.measure(known["image"])
    assert y.fingerprint == known["fingerprint"]
    np.testing.assert_allclose(y.values, known["values"], atol=1e-4)
    restored = model.reconstruct(replace(y, values=known["values"]))
    np.testing.assert_allclose(restored, known["restored"], atol=1e-4)


@pytest.mark.parametrize("ratio", [0.01, 0.1, 0.5, 0.9])
def test_bfloat16_costs_under_two_hundredths_of_a_decibel(model, ratio, monkeypatch):
    if not hardware.supports_fast_bfloat16():
        pytest.skip("bfloat16 is no faster here")
    if ratio != 0.1:
        if not model.supports_any_ratio:
            pytest.skip("it has one ratio")
        model = model.copy(ratio=ratio)
    image = crop_test_image(model)
    exact = evaluate(model, image).psnr
    monkeypatch.setattr(model, "allow_bfloat16", True)
    if model.decoding_dtype != "bfloat16":
        pytest.skip("the model always runs in float32")
    assert evaluate(model, image).psnr > exact - 0.02


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.portable
def test_reconstruct_beats_the_linear_estimate(model, condition):
    gain, offset, noise = CONDITIONS[condition]
    image = crop_test_image(model) / 255
    if gain != 1:  # a quarter of the pixels keeps the CSformers fast
        image = offset + gain * image[32:96, 32:96]
    measurements = model.measure(image, noise, seed=0)
    # Not `metrics.psnr`, whose rounding to 8 bits would erase a dark image.
    error, linear_error = (
        np.mean((decode(measurements) - image) ** 2)
        for decode in (model.reconstruct, model.linear_estimate)
    )
    assert error <= linear_error * (1 + 1e-5)  # equal if the measurements are mostly noise


def test_the_card_is_generated_from_the_manifest(model):
    manifest = zoo.describe(model.preset)
    assert manifest.training and manifest.scores
    card = zoo.locate(model.preset) / cards.FILE_NAME
    assert card.read_text("utf-8") == cards.render(model.preset, manifest)


@pytest.mark.parametrize("name", ["unrolled-tiny", "unrolled-base"])
@pytest.mark.portable
def test_unrolled_improves_with_every_ratio(name):
    ratios = [0.005, 0.01, 0.03, 0.07, 0.2, 0.5, 0.8, 0.95]
    image = GREY[64:192, 180:308]
    scores = [evaluate(zoo.load(name, ratio=ratio), image).psnr for ratio in ratios]
    assert scores == sorted(scores)


def test_unrolled_any_beats_the_linear_estimate_of_patterns_it_never_saw():
    image = GREY[64:192, 180:308]
    for sampling in (BlockSampling.binary(0.15, 24, seed=9), BlockSampling.hadamard(0.1, 128)):
        model = zoo.load("unrolled-any", sampling=sampling)
        for noise in (0, 0.05 * get_operator(sampling).scale):
            y = model.measure(image, noise, seed=0)
            assert psnr(image, model.reconstruct(y)) > psnr(image, model.linear_estimate(y)) + 0.5


def test_patterns_of_0_and_1_do_as_well_as_signed_ones():
    unsigned, signed = (
        evaluate(zoo.load("unrolled-any", sampling=sampling), GREY[64:192, 180:308]).psnr
        for sampling in (BlockSampling.binary(0.1, signed=signed) for signed in (False, True))
    )
    assert unsigned > signed - 0.2


def test_unrolled_any_falls_back_on_its_linear_estimate_in_overwhelming_noise():
    model = zoo.load("unrolled-any")
    y = model.measure(GREY[64:192, 180:308], noise=2, seed=0)
    np.testing.assert_allclose(model.reconstruct(y), model.linear_estimate(y), atol=1e-5)


@pytest.mark.parametrize(("name", "limit"), [("unrolled-tiny", 8.3e9), ("unrolled-base", 24.85e9)])
def test_unrolled_keeps_to_its_compute(name, limit):
    assert zoo.load(name).flops(256**2) < limit  # leaves room for the transforms


def test_csformer_counts_the_compute_of_the_papers_model():
    assert zoo.load("csformer-r10").flops(256**2) == pytest.approx(41.6e9, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(zoo.names()) - PRESETS_WITH_A_TESTED_TRUNK))
def test_a_plain_training_step_keeps_the_quality_and_the_patterns(name):
    model = zoo.load(name)
    batch = make_crops(8, 64, colour=model.sampling.channels == 3)
    fingerprint, before = model.sampling.compute_fingerprint(), evaluate(model, batch[4:]).psnr
    model.compile("adam", "mse")
    model.fit(batch[:4], epochs=3, verbose=0)
    assert model.sampling.compute_fingerprint() == fingerprint
    assert evaluate(model, batch[4:]).psnr > before - 1.5
