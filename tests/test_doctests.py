"""Runs the `>>>` examples of every module, in a directory of sample images."""

import doctest
import importlib

import keras
import numpy as np
import pytest
from support import ROOT, tensorflow_only

import cskeras

MODULE_NAMES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("cskeras/**/*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_examples_pass(module_name, image_directory, cub, tmp_path, monkeypatch):
    image_directory.rename(tmp_path / "images")
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "keras": keras, "cskeras": cskeras}
    result = doctest.testmod(importlib.import_module(module_name), extraglobs=names)
    assert result.attempted > 0
    assert result.failed == 0
