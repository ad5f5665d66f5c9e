import numpy as np
import pytest
from support import GREY, PHOTO, get_shared_model, make_crops, run_forward

from cskeras import CSformer, evaluate, metrics


@pytest.fixture(scope="module")
def model():
    return get_shared_model("csformer")


@pytest.mark.parametrize(
    ("config", "count"),
    [
        ({"ratio": 0.1}, 6_647_399),
        pytest.param({"ratio": 0.5}, 6_712_679, marks=pytest.mark.slow),
        pytest.param({"ratio": 0.5, "variant": "added"}, 8_195_159, marks=pytest.mark.slow),
        pytest.param({"ratio": 0.5, "variant": "single_path"}, 6_648_119, marks=pytest.mark.slow),
    ],
)
def test_parameter_counts(config, count):
    assert sum(np.prod(weight.shape) for weight in CSformer(**config).trainable_weights) == count


@pytest.mark.parametrize(("variant", "stem_count"), [("added", 2), ("single_path", 1)])
@pytest.mark.portable
def test_variants_keep_the_transformers_widths(variant, stem_count):
    features = CSformer(width=8, depth=1, variant=variant).stem_features(make_crops(1, 64))
    assert len(features) == stem_count
    assert [maps.shape[2:] for maps in features["transformer"]] == [
        (8, 16),
        (16, 8),
        (32, 4),
        (64, 2),
    ]


@pytest.mark.parametrize("stride", [64, 48, 16])
def test_reconstruction_reproduces_its_measurements(model, stride):
    # Low in contrast, so that nothing is clipped.
    y = model.measure(0.4 + 0.2 * make_crops(1, 101)[0, :85])
    remeasured = model.measure(model.reconstruct(y, stride=stride))
    np.testing.assert_allclose(remeasured.values, y.values, atol=1e-4)


def test_stride_must_be_whole_blocks(model):
    with pytest.raises(ValueError, match="whole blocks"):
        model.reconstruct(model.measure(GREY[:64, :64]), stride=8)


def test_color_is_decoded_channel_by_channel(model):
    image = PHOTO[:40, :50]
    green = model.reconstruct(model.measure(image[..., 1]))
    np.testing.assert_allclose(model.reconstruct(model.measure(image))[..., 1], green, atol=1e-5)


def test_greater_depth_preserves_outputs_and_smaller_is_rejected(model):
    deeper, batch = model.copy(depth=2), make_crops(1, 64)
    assert deeper.count_params() > model.count_params()
    np.testing.assert_allclose(*(run_forward(m, batch) for m in (deeper, model)))
    with pytest.raises(ValueError, match="Can't change"):
        deeper.copy(depth=1)


@pytest.mark.portable
def test_adapt_fits_the_linear_decoder_to_the_data():
    stripes = np.random.default_rng(0).random((64, 1, 64, 1), "float32").repeat(64, axis=1)
    model = CSformer(width=8, depth=1)
    before = metrics.psnr(stripes[0], run_forward(model, stripes[:1])[0])
    model.adapt(stripes[1:])
    after = metrics.psnr(stripes[0], run_forward(model, stripes[:1])[0])
    assert before < 20 < 40 < after


@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.portable
def test_adapt_passes_the_linear_estimate_to_the_last_stage(width):
    model, batch = CSformer(0.25, width, depth=1), make_crops(256, 64)
    model.adapt(batch)
    patch = batch[np.argsort(batch.std(axis=(1, 2, 3)))[len(batch) // 2]][None]
    linear = run_forward(model, patch)[0, ..., 0]
    maps = np.moveaxis(model.stem_features(patch)["transformer"][-1][0], -1, 0)

    def measure_blocks(image):
        return model.sampling.measure(image[..., None]).reshape(-1, model.sampling.count)

    # The last map is the estimate with each component scaled by a positive number.
    actual, expected = measure_blocks(maps[-1]), measure_blocks(2 * linear - 1)
    cosines = (
        (actual * expected).sum(0)
        / np.linalg.norm(actual, axis=0)
        / np.linalg.norm(expected, axis=0)
    )
    assert cosines.min() > 0.99


def test_paper_protocol_reports_its_true_ratio(model):
    report = evaluate(model, GREY[100:180, 200:280], protocol="csformer-paper")
    assert report.ratio == 9 * 9 * 26 / 80**2
    assert report.psnr > evaluate(model, GREY[100:180, 200:280]).psnr


def test_inference_in_groups_of_windows_matches_the_plain_decoder(model):
    images = make_crops(model.get_inference_config().batch_size, 64)
    values = np.stack([model.sampling.measure(image) for image in images])
    np.testing.assert_allclose(model.run_decoder(values), run_forward(model, images), atol=1e-5)
