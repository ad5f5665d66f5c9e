import csv
import io
import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import skimage.metrics
from skimage.color import rgb2ycbcr
from support import GREY, PHOTO, SMALL_MODELS, run_forward

from cskeras import evaluate, hardware, metrics, zoo
from cskeras.evaluation.sliding import reconstruct_with_remeasurement


class Subsampler:
    """Not a CSModel: it keeps every other row."""

    def measure(self, image):
        self.last_input = image
        return image[::2]

    def reconstruct(self, rows):
        return rows.repeat(2, axis=0)


def test_scores_match_scikit_image_on_eight_bits():
    image = GREY[:64, 200:300]
    (score,) = evaluate(Subsampler(), image).scores
    restored = image[::2].repeat(2, axis=0)
    assert score.ratio == 0.5
    assert score.psnr == pytest.approx(skimage.metrics.peak_signal_noise_ratio(image, restored))
    assert score.ssim == pytest.approx(
        skimage.metrics.structural_similarity(
            image, restored, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
        )
    )
    assert metrics.psnr(image, image / 255 + 0.001) == np.inf


@pytest.mark.parametrize(
    ("colour", "expected"),
    [
        (None, rgb2ycbcr(PHOTO[:8, :8])[..., 0]),
        ("luma-0-255", PHOTO[:8, :8] @ [0.299, 0.587, 0.114]),
        ("rgb", PHOTO[:8, :8]),
    ],
)
def test_color_convention_selects_the_measured_image(colour, expected):
    model = Subsampler()
    report = evaluate(model, PHOTO[:8, :8], colour=colour)
    np.testing.assert_allclose(model.last_input * 255, expected, atol=0.501)
    assert (colour or "luma-16-235") in str(report)


def test_direct_and_weighted_averages():
    report = evaluate(Subsampler(), {"a": [GREY[:32], GREY[100:132]], "b": GREY[300:332]})
    first, second, third = (score.psnr for score in report.scores)
    assert report.direct_average.psnr == pytest.approx(((first + second) / 2 + third) / 2)
    assert (
        report.psnr == report.weighted_average.psnr == pytest.approx((first + second + third) / 3)
    )


def test_unreadable_file_is_reported_and_skipped(image_directory):
    (image_directory / "broken.png").write_text("?")
    (image_directory / "._0.png").write_text("a resource fork")
    with pytest.warns(UserWarning, match="broken.png"):
        report = evaluate(Subsampler(), image_directory)
    assert (len(report.scores), len(report.failures)) == (8, 1)
    assert "broken.png" in str(report)


def test_twelve_bit_data_scores_as_at_full_range():
    image = np.rint(GREY * (4095 / 255)).astype("uint16")
    expected = evaluate(Subsampler(), GREY).psnr
    with pytest.warns(UserWarning, match="12-bit"):
        report = evaluate(Subsampler(), image)
    assert report.psnr == pytest.approx(expected) and "12-bit" in report.to_markdown()
    stated = evaluate(Subsampler(), image, bit_depth=12)
    assert stated.psnr == pytest.approx(expected) and not stated.notes
    with pytest.raises(ValueError, match="at most 1023"):
        evaluate(Subsampler(), image, bit_depth=10)
    with pytest.warns(UserWarning, match="12 bits"):
        metrics.psnr(image, image)


def test_dark_image_is_noted():
    with pytest.warns(UserWarning, match=r"only 5\.9% of white.*24\.6 dB"):
        evaluate(Subsampler(), GREY // 16)


def test_black_image_leaves_the_mean_finite():
    black = np.zeros_like(GREY)
    with pytest.warns(UserWarning, match="infinite PSNR"):
        report = evaluate(Subsampler(), {"a": [GREY, black], "b": black})
    assert report.psnr == report.direct_average.psnr == evaluate(Subsampler(), GREY).psnr


def test_report_names_skipped_files(image_directory):
    (image_directory / "phone.heic").touch()
    with pytest.warns(UserWarning, match="phone.heic"):
        assert "phone.heic" in evaluate(Subsampler(), image_directory).to_json()


@pytest.mark.filterwarnings("ignore:Notes on the scores")
def test_report_formats_escape_names():
    name = "=1|[bold]<b>\n\x1b[2J"
    report = evaluate(Subsampler(), {name: np.zeros((2, 2))})
    assert next(csv.DictReader(io.StringIO(report.to_csv())))["set"].startswith("'=1|")
    assert r"=1\|\[bold\]\<b\>" in report.to_markdown()
    assert "[bold]" in str(report) and "\x1b[2J" not in str(report)
    (score,) = json.loads(report.to_json())["scores"]
    assert (score["set"], score["psnr"]) == (name, None)


def test_alignment_ignores_rotation_and_scale():
    rng = np.random.default_rng(0)
    features, other = rng.normal(size=(2, 200, 4))
    rotated = 3 * features @ np.linalg.qr(rng.normal(size=(4, 4))).Q
    assert metrics.centred_kernel_alignment(features, rotated) == pytest.approx(1)
    assert metrics.centred_kernel_alignment(features, other) < 0.1


def test_images_of_one_size_are_scored_in_batches(image_directory, small_preset, monkeypatch):
    model = zoo.load(small_preset)
    codec = SimpleNamespace(measure=model.measure, reconstruct=lambda y: model.reconstruct(y))
    expected = [score.psnr for score in evaluate(codec, image_directory).scores]
    monkeypatch.setattr(hardware, "get_batch_pixel_count", lambda: 3 * 70 * 90)
    model.restore_batch = mock.Mock(wraps=model.restore_batch)
    actual = [score.psnr for score in evaluate(model, image_directory).scores]
    assert actual == pytest.approx(expected, abs=0.01)
    assert [len(call.args[0]) for call in model.restore_batch.call_args_list] == [3, 3, 2]


@pytest.mark.portable
def test_paper_protocol_averages_remeasured_patches():
    model, image = SMALL_MODELS["csformer"](), GREY[200:264, 200:272] / np.float32(255)
    patches = np.stack([image[:, :64], image[:, 8:]])[..., None]
    left, right = run_forward(model, patches)[..., 0]
    expected = np.hstack([left[:, :8], (left[:, 8:] + right[:, :-8]) / 2, right[:, -8:]])
    restored, ratio = reconstruct_with_remeasurement(model, image)
    np.testing.assert_allclose(restored, expected, atol=1e-4)
    assert ratio == 4 * 8 * 26 / image.size
