import os
import stat
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from cskeras import plots
from cskeras.io import outputs
from cskeras.io.atomic import atomic_write, check_writable, remove_partial_files
from cskeras.io.paths import find_files

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file types and modes")


def write_text(path, text="new"):
    with atomic_write(path) as temporary:
        temporary.write_text(text)


def test_failed_write_leaves_only_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "a") as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix_only
def test_write_follows_symlink_and_keeps_mode(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "a").chmod(0o640)
    (tmp_path / "link").symlink_to("a")
    write_text(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "a").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o640


@pytest.mark.parametrize("target", ["preset/a", "preset"])
def test_read_only_file_is_not_replaced(tmp_path, target):
    (tmp_path / "preset").mkdir()
    (tmp_path / "preset/a").write_text("old")
    (tmp_path / "preset/a").chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write_text(tmp_path / target)
    assert (tmp_path / "preset/a").read_text() == "old"


@posix_only
def test_fifo_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="FIFO"):
        write_text(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_working_directory_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match="working directory"):
        check_writable(".")


def test_remove_partial_files_affects_only_the_given_outputs(tmp_path):
    # A writer that is entered and never exited leaves what a killed process does.
    writers = [atomic_write(tmp_path / name) for name in ("a", "b")]
    temporaries = [writer.__enter__() for writer in writers]
    remove_partial_files([tmp_path / "a"])
    assert [path.parent.exists() for path in temporaries] == [False, True]
    temporaries[0].parent.mkdir(parents=True)  # for the writer's own cleanup


@posix_only
def test_find_files_names_skipped_files_and_stops_at_cycles(tmp_path):
    for name in ("a/1.PNG", "b/2.png", "b/3.heic", ".hidden/4.png", ".DS_Store"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/parent").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.warns(UserWarning, match=r": b/3.heic; pipe.png\.$"):
        paths = find_files(tmp_path, [".png"])
    assert paths == [tmp_path / "a/1.PNG", tmp_path / "b/2.png"]


def test_map_output_paths_numbers_only_colliding_inputs():
    inputs = {Path("in", name): Path(name) for name in ("a.jpg", "A.png", "a-2.png")}
    jobs = outputs.map_output_paths(inputs, Path("out"), ".npz")
    names = {source.name: target.name for target, source in jobs.items()}
    assert names == {"a.jpg": "a.npz", "A.png": "A-3.npz", "a-2.png": "a-2.npz"}


def test_figure_format_follows_suffix(tmp_path):
    plots.save(Figure(), tmp_path / "a.svg")
    assert b"<svg" in (tmp_path / "a.svg").read_bytes()
    for name in ("a", "a.mat"):
        with pytest.raises(ValueError, match="expected the suffix"):
            plots.save(Figure(), tmp_path / name)
