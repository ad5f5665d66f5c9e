"""The solver loop that the unrolled models share."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import keras
import numpy as np

from cskeras.backend import BACKEND, get_array_namespace
from cskeras.inference.snapshot import LayerSnapshot
from cskeras.inference.stage_runner import LayerStageRunner, StageRunner, TiledStageRunner
from cskeras.layers.refinement import CELL_SIZE, Refinement, expand_weight
from cskeras.layers.refinement_blocks import WINDOW_SIZE
from cskeras.models.base import CSModel
from cskeras.sampling import Sampling
from cskeras.sampling.dct import compute_frequencies
from cskeras.sampling.spectral import MIN_RATIO
from cskeras.types import Array, Config, Shape, Size, Tensor

MAX_WIDTH, MAX_DEPTH = 256, 64


class SolverState(Protocol):
    """The current estimate of a batch of planes, as arrays or as tensors.

    Attributes:
        conditions: What the stages are told about the sampling and noise, (N, K) or (1, K).
    """

    conditions: Tensor

    def get_stage_inputs(self) -> tuple[Tensor, Tensor]:
        """Return the planes under `compute_frequency_weights`, and their last correction."""

    def apply_update(self, residual_update: Tensor) -> None:
        """Add a stage's `residual_update`, then take a data-consistency step."""


class UnrolledBase(CSModel):
    """A sequence of stages, each of which passes its features to the next.

    Args:
        sampling: The operator that takes the measurements.
        width: Feature channels.
        depth: The number of stages.
        blocks: The residual blocks of each stage; see `layers.Refinement`.
        normalize_intensity: Rescale a dark or low-contrast image to ordinary contrast for the
            stages. The presets have it on.
        **kwargs: See `CSModel`.
    """

    supports_any_ratio = True
    condition_count: int
    update_channels: int

    def __init__(
        self,
        sampling: Sampling,
        width: int,
        depth: int,
        blocks: str,
        normalize_intensity: bool,
        **kwargs: Any,
    ) -> None:
        for name, value, maximum in (("width", width, MAX_WIDTH), ("depth", depth, MAX_DEPTH)):
            if value not in range(1, maximum + 1):
                raise ValueError(f"`{name}` must be from 1 to {maximum}; got {value}.")
        super().__init__(sampling, **kwargs)
        self.width = width
        self.depth = depth
        self.blocks = blocks
        self.normalize_intensity = normalize_intensity
        self.seeds = keras.random.SeedGenerator()
        self._read_weights: Callable[[], Array] | None = None
        self.build((None, None, None, 1))
        self._stage_snapshot = LayerSnapshot(self.stages)

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        self.stages = [
            self.create_stage(index, dtype=self.dtype_policy, name=f"stage{index}")
            for index in range(self.depth)
        ]
        plane = (None, None, None)
        for stage in self.stages:
            stage.build([(*plane, self.width), plane, plane, (None, self.condition_count)])

    def create_stage(self, index: int, **kwargs: Any) -> keras.Layer:
        """Create one stage. Override this to replace the stages.

        Args:
            index: The stage's index, from 0.
            **kwargs: The `dtype` and `name` to pass to the layer.

        Returns:
            A layer with the inputs and outputs of `layers.Refinement`. `reconstruct` runs any
            other class than `Refinement` on whole images, since its receptive field is unknown.
        """
        window_shift = index % 2 * WINDOW_SIZE // 2
        return Refinement(self.width, self.update_channels, self.blocks, window_shift, **kwargs)

    def solve(self, state: SolverState) -> None:
        """Alternate the stages with data-consistency steps, updating `state` in place."""
        runner = self._create_runner(on_host=isinstance(state.conditions, np.ndarray))
        for stage in self.stages:
            state.apply_update(runner.run_stage(stage, *state.get_stage_inputs(), state.conditions))

    def _create_runner(self, on_host: bool) -> StageRunner:
        snapshot = self._stage_snapshot
        if (
            not on_host
            or list(self.stages) != snapshot.roots
            or any(type(stage) is not Refinement for stage in self.stages)
            or not snapshot.is_current()
        ):
            return LayerStageRunner(self.width)
        if self._read_weights is None:
            weights = [weight for stage in self.stages for weight in stage.weights]
            self._read_weights = BACKEND.compile_variable_reader(weights)
        return TiledStageRunner(self._read_weights(), self.decoding_dtype)

    def restore_batch(self, values: Array, size: Size, **options: Any) -> Array:
        return self.decode(values, size=size, **options)

    def decode(self, values: Tensor, training: bool = False, size: Shape | None = None) -> Tensor:
        raise NotImplementedError

    def make_restore_function(self, size: Size) -> Callable[..., Tensor]:
        return partial(self.decode, size=size)

    def expand_weights(self, arrays: dict[str, Array]) -> dict[str, Array]:
        weights = self.named_weights()
        return arrays | {
            name: expand_weight(array, weights[name])
            for name, array in arrays.items()
            if name.startswith("stage") and name in weights
        }

    def flops(self, pixels: int) -> int:
        return sum(stage.count_flops() for stage in self.stages) * pixels // CELL_SIZE**2

    def get_config(self) -> Config:
        names = ("width", "depth", "blocks", "normalize_intensity")
        return super().get_config() | {name: getattr(self, name) for name in names}


def compute_frequency_weights(size: Shape, ratios: Tensor) -> Tensor:
    """Return DCT weights (N, H, W) that roughly whiten an image, which speeds up training.

    They are constant above the highest frequency that each of `ratios` can recover.
    """
    xp = get_array_namespace(ratios)
    cutoffs = 0.2 * (10 * xp.maximum(ratios, MIN_RATIO)) ** 0.4
    return 0.3 + 6 * xp.minimum(1, compute_frequencies(size, xp) / cutoffs[:, None, None])


def compute_ratio_conditions(ratios: Tensor) -> list[Tensor]:
    """Return a constant 1, and the logarithm of `ratios` scaled to about −1.5 to 1."""
    xp = get_array_namespace(ratios)
    return [1 + 0 * ratios, xp.log(10 * xp.maximum(ratios, MIN_RATIO)) / 2]
