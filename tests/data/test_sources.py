from itertools import islice

import numpy as np
import pytest
from support import GREY, PHOTO

from cskeras import data
from cskeras.cli import main
from cskeras.data import Cropping, sources


def test_cub_splits_are_official_and_disjoint(cub):
    train, validation, test = (
        {int(path.stem) for path in data.open_images(cub.parent, split).paths}
        for split in ("train", "validation", "test")
    )
    assert (train | validation, test) == (set(range(20)), set(range(20, 30)))
    assert validation and not train & validation


def test_paper_split_is_600_200_200():
    birds = {f"{n}.jpg": n % 2 == 0 for n in range(1500)}
    parts = [
        sources.select_cub200_split(birds, s, "article") for s in ("train", "validation", "test")
    ]
    assert [len(part) for part in parts] == [600, 200, 200]
    assert len(set().union(*parts)) == 1000


def test_a_split_ignores_the_listing_order():
    names = [f"{n}.png" for n in range(100)]
    assert sources.select_split(names, "validation") == sources.select_split(
        names[::-1], "validation"
    )


def test_coco_prefers_the_papers_set(image_directory, tmp_path):
    image_directory.rename(tmp_path / "unlabeled2017")
    (tmp_path / "train2017").mkdir()
    assert {p.parent.name for p in sources.list_coco_files(tmp_path, "train").paths} == {
        "unlabeled2017"
    }


def test_a_packed_file_holds_the_same_splits(image_directory, tmp_path):
    assert not main(["pack", str(image_directory), "-o", str(tmp_path / "p.pack")])
    for split in ("train", "validation"):
        packed, files = (
            data.open_images(path, split) for path in (tmp_path / "p.pack", image_directory)
        )
        np.testing.assert_array_equal(list(packed), list(files))
    (tmp_path / "cut.pack").write_bytes((tmp_path / "p.pack").read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"cut\.pack"):
        data.Packed(tmp_path / "cut.pack")


def test_all_eight_flips_and_rotations_appear():
    image = np.arange(4, dtype="uint8").reshape(2, 2)
    assert len({Cropping(2)(image, seed).tobytes() for seed in range(100)}) == 8


def test_paper_augmentation_has_bounded_displacement():
    image = np.zeros((300, 256), "uint8")
    image[48:53, 126:131] = 255  # 100 pixels above the centre
    crops = [Cropping(256, True, "article")(image, seed)[..., 0] for seed in range(30)]
    rows, cols = np.transpose([np.argwhere(crop > 0.5).mean(axis=0) for crop in crops])
    assert np.abs(rows - 28).max() < 10
    assert 10 < np.abs(cols - 128).max() < 30


@pytest.mark.parametrize("augmentation", ["none", "dihedral", "scaled", "article"])
@pytest.mark.parametrize("colour", [False, True])
def test_any_image_gives_a_crop(augmentation, colour):
    cropping = Cropping(32, colour, augmentation)
    for image in (PHOTO, GREY[:1], GREY[:9, :9, None] / 255, GREY.astype("uint16") * 257):
        crop = cropping(image)
        assert (crop.shape, crop.dtype) == (cropping.shape, "float32")
        assert 0 < crop.max() <= 1


def test_scaled_crops_are_sometimes_downscaled():
    ramp = np.tile(np.arange(256, dtype="uint8"), (256, 1))
    spans = [255 * np.ptp(Cropping(32, augmentation="scaled")(ramp, seed)) for seed in range(40)]
    assert min(spans) == pytest.approx(31) and 60 < max(spans) < 81


def test_batches_resume_from_their_index():
    expected = list(islice(data.batches([PHOTO, GREY], Cropping(8), 3, seed=1), 4))
    np.testing.assert_array_equal(
        next(data.batches([PHOTO, GREY], Cropping(8), 3, 1, 3)), expected[3]
    )
    assert not np.array_equal(expected[0], expected[1])


def test_pack_rejects_the_suffix_of_another_format(tmp_path):
    with pytest.raises(ValueError, match=r"expected the suffix \.pack"):
        data.pack({"train": [GREY]}, tmp_path / "images.npy")
    assert not list(tmp_path.iterdir())


def test_twelve_bit_data_is_packed_and_batched_at_full_range(tmp_path):
    image = np.rint(GREY * (4095 / 255)).astype("uint16")
    data.pack({"train": [image]}, tmp_path / "p.pack")
    np.testing.assert_array_equal(data.Packed(tmp_path / "p.pack")[0], GREY)
    actual, expected = (next(data.batches([each], Cropping(8), 4)) for each in (image, GREY))
    np.testing.assert_allclose(actual, expected, atol=1 / 4095)
