import keras
import numpy as np
import pytest
from support import make_crops, perturb_weights, run_forward

from cskeras import Unrolled, UnrolledAny
from cskeras.backend import to_numpy
from cskeras.inference import stage_runner
from cskeras.models.unrolled import spectral
from cskeras.sampling.mixer import Mixer


@pytest.fixture(scope="module")
def model():
    return perturb_weights(Unrolled(width=4, depth=2), 0.1)


@pytest.mark.parametrize(("color", "ratio"), [(False, 0.1), (True, 0.1), (False, 0.02)])
def test_tiles_equal_one_pass_and_reproduce_the_measurements(model, color, ratio, monkeypatch):
    monkeypatch.setattr(stage_runner, "MAX_TILE_CELLS", 12)
    model, image = model.copy(ratio=ratio), 0.4 + 0.2 * make_crops(1, 131, color)[0, :, :77]
    y = model.measure(image)
    restored = model.reconstruct(y)
    np.testing.assert_allclose(restored, run_forward(model, image[None])[0], atol=1e-4)
    np.testing.assert_allclose(model.measure(restored).values, y.values, atol=1e-4)


@pytest.mark.parametrize(
    ("blocks", "size"),
    [
        *(("c", size) for size in [(1, 1), (2, 11), (35, 34), (166, 37)]),
        *(("cauc", size) for size in [(1, 1), (42, 11), (229, 70)]),
        ("ca", (64, 33)),
    ],
)
def test_tiled_stages_equal_untiled_stages(blocks, size, monkeypatch):
    monkeypatch.setattr(stage_runner, "MAX_TILE_CELLS", 12)
    monkeypatch.setattr(stage_runner, "MAX_TILE_WINDOWS", 1)
    monkeypatch.setattr(stage_runner, "MIN_PARALLEL_CELLS", 1)
    model = perturb_weights(Unrolled(0.5, width=4, depth=2, blocks=blocks), 0.1)
    image = 0.4 + 0.2 * make_crops(1, 230)[:, : size[0], : size[1]]
    restored = model.reconstruct(model.measure(image[0]))
    np.testing.assert_allclose(restored, run_forward(model, image)[0].clip(0, 1), atol=1e-5)


@pytest.mark.parametrize("kind", [Unrolled, UnrolledAny])
def test_expansion_preserves_the_function(kind):
    model, batch = perturb_weights(kind(width=4, depth=2), 0.1), make_crops(2, 32)
    expanded = model.copy(width=6, depth=2 + (kind is Unrolled))
    np.testing.assert_allclose(run_forward(expanded, batch), run_forward(model, batch), atol=1e-5)
    assert (
        to_numpy(expanded.stages[0].first)[:, 4:].any(axis=0).all()
    )  # the added units have inputs
    with pytest.raises(ValueError, match="at least the source"):
        model.copy(width=3)


@pytest.mark.parametrize("step", [2, 16])
@pytest.mark.parametrize("multiple", [1, 2])
@pytest.mark.parametrize("radius", [2, 6])
def test_halo_spans_write_each_cell_once(step, multiple, radius, monkeypatch):
    monkeypatch.setattr(stage_runner, "SIDE_STEP", step)
    for length in range(1, 1200):
        spans, cells = stage_runner._compute_halo_spans(length, multiple, radius), range(length)
        assert len(spans) % multiple == 0
        assert [cell for span in spans for cell in cells[span.target]] == list(cells)
        assert len({len(cells[span.source]) for span in spans}) == 1
        for source, target, interior in spans:
            assert cells[source][interior] == cells[target]
            assert source.start % 2 == 0
            assert source.start <= max(0, target.start - radius)
            assert min(length, target.stop + radius) <= source.stop


@pytest.mark.parametrize("kind", [Unrolled, UnrolledAny])
@pytest.mark.parametrize(("count", "side"), [(11, 32), (3, 160)])
def test_batch_equals_single_images(kind, count, side, monkeypatch):
    monkeypatch.setattr(stage_runner, "BATCH_CELLS", 1024)
    model = perturb_weights(kind(width=4, depth=2, blocks="cau"), 0.1)
    images = make_crops(count, side)
    values = np.stack(
        [model.measure(x, noise=0.01 * i, seed=0).values for i, x in enumerate(images)]
    )
    expected = [model.restore(item, (side, side, 1)) for item in values]
    np.testing.assert_allclose(model.restore_batch(values, (side, side, 1)), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [Unrolled, UnrolledAny])
def test_the_memory_savings_for_large_images_barely_change_the_result(kind, monkeypatch):
    model = perturb_weights(kind(width=4, depth=2), 0.1)
    y = model.measure(make_crops(1, 45)[0])
    expected = model.reconstruct(y)
    monkeypatch.setattr(stage_runner, "MAX_FLOAT32_FEATURES", 0)
    monkeypatch.setattr(spectral, "MAX_CACHED_WEIGHTS", 0)
    assert 0 < abs(model.reconstruct(y) - expected).max() < 1e-3


def test_every_block_type_learns():
    model = perturb_weights(Unrolled(width=4, depth=1, blocks="cau"), 0.1)
    before = model.get_weights()
    model.compile("adam", "mse", run_eagerly=keras.backend.backend() != "jax")
    model.train_on_batch(make_crops(2, 32))
    for weight, initial in zip(model.weights, before, strict=True):
        assert not np.array_equal(to_numpy(weight), initial), weight.name


def test_decode_needs_the_image_size(model):
    values = model.sampling(make_crops(1, 20))
    for size in (None, (20, 30)):
        with pytest.raises(ValueError, match="`size` must be"):
            model.decode(values, size=size)


def test_reconstruct_follows_the_weights():
    model, image = Unrolled(width=4, depth=2), make_crops(1, 24)[0]
    y = model.measure(image)
    np.testing.assert_allclose(model.reconstruct(y), model.linear_estimate(y), atol=1e-5)
    assert abs(perturb_weights(model, 0.1).reconstruct(y) - model.linear_estimate(y)).max() > 1e-3


def test_measurements_do_not_depend_on_the_decoding_window():
    plane = make_crops(1, 60)[:, :, :45, 0]
    mixers = (Mixer((60, 45), 40, window, np) for window in [(60, 45), (30, 23)])
    full, windowed = (mixer.forward(mixer.dct.forward(plane)) for mixer in mixers)
    np.testing.assert_allclose(windowed, full, atol=1e-5)


def test_reconstruct_does_not_modify_the_measurements(model):
    y = model.measure(make_crops(1, 20, colour=True)[0])
    before = y.values.copy()
    model.reconstruct(y)
    np.testing.assert_array_equal(y.values, before)


def test_full_sampling_is_lossless(model):
    full, image = model.copy(ratio=1.0), make_crops(1, 23, colour=True)[0]
    np.testing.assert_allclose(full.reconstruct(full.measure(image)), image, atol=1e-4)


@pytest.mark.parametrize("all_ratios", [False, True])
def test_training_draws_a_ratio_for_each_image(model, all_ratios):
    batch = make_crops(1, 32).repeat(2, axis=0)
    restored = model.copy(train_all_ratios=all_ratios)(batch, training=True)
    assert np.allclose(*keras.ops.convert_to_numpy(restored), atol=1e-5) != all_ratios
