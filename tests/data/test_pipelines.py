import numpy as np
import pytest
from PIL import Image
from support import PHOTO, tensorflow_only

from cskeras import SDA, data


def read_epoch(dataset):
    return np.concatenate([inputs for inputs, _ in dataset.as_numpy_iterator()])


def get_bird_indices(dataset):
    return sorted(np.rint(read_epoch(dataset).mean(axis=(1, 2, 3)) * 255 / 8).astype(int))


def test_defaults_follow_the_papers(cub, image_directory):
    assert read_epoch(data.cub200(cub)).shape == (19, 256, 256, 3)
    assert read_epoch(data.coco(image_directory)).shape == (7, 128, 128, 1)
    assert get_bird_indices(data.cub200(cub, split="test", size=8)) == list(range(20, 30))


def test_a_seed_fixes_the_stream_and_epochs_differ(image_directory):
    first, repeated, other = (
        data.folder(image_directory, 4, seed=seed, size=16) for seed in (0, 0, 1)
    )
    first_epoch = read_epoch(first)
    np.testing.assert_array_equal(first_epoch, read_epoch(repeated))
    assert not np.array_equal(first_epoch, read_epoch(first))
    assert not np.array_equal(first_epoch, read_epoch(other))
    validation_epochs = (
        read_epoch(data.folder(image_directory, split="validation", seed=seed)) for seed in (0, 1)
    )
    np.testing.assert_array_equal(*validation_epochs)


def test_mixed_modes_and_sizes_train(image_directory):
    image = Image.fromarray(PHOTO[:60, :60])
    image.convert("L").save(image_directory / "grey.jpg")
    image.convert("CMYK").save(image_directory / "cmyk.jpg")
    image.resize((5, 3)).save(image_directory / "small.png")
    image.save(image_directory / "really a png.jpg", "PNG")
    assert len(read_epoch(data.folder(image_directory, split="all", colour=True))) == 12
    model = SDA(patch_size=4)
    model.compile("adam", "mse")
    losses = model.fit(data.folder(image_directory, 4, size=16), epochs=2, verbose=0).history[
        "loss"
    ]
    assert len(losses) == 2 and max(losses) < 0.1


def test_an_unreadable_file_is_named(image_directory):
    (image_directory / "broken.jpg").write_text("?")
    with pytest.raises(Exception, match=r"broken\.jpg"):
        read_epoch(data.folder(image_directory, split="all"))


def test_cache_gives_the_same_crops_and_tracks_the_directory(image_directory, tmp_path):
    def load_epoch(**options):
        return read_epoch(data.folder(image_directory, size=16, colour=True, **options))

    np.testing.assert_array_equal(load_epoch(cache=tmp_path / "train.cache"), load_epoch())
    (image_directory / "0.png").unlink()
    np.testing.assert_array_equal(load_epoch(cache=tmp_path / "train.cache"), load_epoch())
    with pytest.raises(ValueError, match=r"1\.png"):
        load_epoch(cache=image_directory / "1.png")


def test_stale_cache_is_replaced_before_it_is_mapped(image_directory, tmp_path, monkeypatch):
    data.folder(image_directory, cache=tmp_path / "cache")
    (image_directory / "0.png").unlink()
    stale, mapped = (tmp_path / "cache").read_bytes(), []

    def record_memmap(path, *arguments, memmap=np.memmap):
        mapped.append(path.read_bytes())
        return memmap(path, *arguments)

    monkeypatch.setattr(np, "memmap", record_memmap)
    data.folder(image_directory, cache=tmp_path / "cache")
    assert mapped and stale not in mapped


@pytest.mark.parametrize("origin", ["", "cache of my photographs"])
def test_packed_file_is_replaced_only_on_request(origin, image_directory, tmp_path):
    path = tmp_path / "p.pack"
    data.pack({"train": [PHOTO]}, path, origin=origin)
    with pytest.raises(FileExistsError, match="another packed file"):
        data.folder(image_directory, cache=path)
    with pytest.raises(FileExistsError, match="overwrite"):
        data.pack({"train": []}, path)
    np.testing.assert_array_equal(data.Packed(path)[0], PHOTO)
    data.pack({"train": []}, path, overwrite=True)
    assert not len(data.Packed(path))


@pytest.mark.slow
@tensorflow_only
def test_tensorflow_datasets_gives_the_same_splits(cub, tmp_path):
    import tensorflow_datasets as tfds

    def prepare_dataset(name, parts):
        """The real builder, writing real records, with only its download replaced."""
        builder = tfds.builder(name, data_dir=tmp_path / "tfds")
        annotations = {
            "coco": {"image/id": 0, "objects": []},
            "caltech_birds2011": {
                "label": 0,
                "label_name": "bird",
                "bbox": tfds.features.BBox(0.0, 0.0, 1.0, 1.0),
                "segmentation_mask": np.zeros((20, 30, 1), "uint8"),
            },
        }[builder.name]

        def generate_examples(indices):
            for n in indices:
                file = f"001.Bird/{n}.jpg"
                # The real CUB-200 builder stores each image's path within the archive.
                stored = file if builder.name == "coco" else f"CUB_200_2011/images/{file}"
                yield n, {"image": cub / "images" / file, "image/filename": stored, **annotations}

        builder._split_generators = lambda dl_manager: {
            s: generate_examples(n) for s, n in parts.items()
        }
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )

    # TFDS would otherwise look for each data set's description on the web.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        prepare_dataset("caltech_birds2011", {"train": range(20), "test": range(20, 30)})
        prepare_dataset("coco/2017", {"train": range(20), "validation": range(20, 30)})
        for split in ("train", "validation", "test"):
            expected = get_bird_indices(data.cub200(cub, split=split, size=8))
            for pipeline in (data.cub200, data.coco):
                assert (
                    get_bird_indices(pipeline(split=split, size=8, data_dir=tmp_path / "tfds"))
                    == expected
                )
