"""Type aliases shared across the package."""

import os
from typing import Any, Protocol

import numpy.typing as npt

type Array = npt.NDArray[Any]
type Tensor = Any  # the backends share no tensor type
type Shape = tuple[Any, ...]  # sizes may be None or symbolic while tracing
type Size = tuple[int, ...]  # an image's (H, W), or (H, W, C) where the channels matter
type Config = dict[str, Any]
type PathLike = str | os.PathLike[str]


class Images(Protocol):
    """Images by position: a list of arrays, an array of images, files, or a packed file."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> Array: ...
