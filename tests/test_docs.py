"""Runs the manual: each page's `python` and `sh` blocks in order, in a directory of sample files.

Installation commands are marked `bash`; .ci/run runs those.
"""

import re
import shlex
import shutil

import pytest
from PIL import Image
from support import PHOTO, ROOT

from cskeras.backend import BACKEND
from cskeras.cli import main
from cskeras.models import ARCHITECTURES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, image_directory, tmp_path, monkeypatch, request):
    # Training would compile six times on TensorFlow, and export needs TensorFlow.
    if BACKEND.name != ("torch" if page.stem == "training" else "tensorflow"):
        pytest.skip("each page runs on one backend")
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO[:70, 200:290]).save("photo.png")
    for name in ("Set11", "BSD68"):
        shutil.copytree(image_directory, name)
    built_in = dict(ARCHITECTURES)
    request.addfinalizer(
        lambda: [ARCHITECTURES.pop(name) for name in ARCHITECTURES.keys() - built_in]
    )

    namespace = {}
    for language, code in list_examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if arguments[0] == "train":
                arguments[2:2] = ["--steps", "1", "--batch-size", "1"]
            assert (program, main(arguments)) == ("cskeras", 0), line
