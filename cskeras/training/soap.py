"""SOAP (Vyas et al., 2024, arXiv:2409.11321): Adam in the eigenbasis of the gradients."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import ops

from cskeras import hardware
from cskeras.backend import compat, parallel_map, to_numpy
from cskeras.types import Array, Config, Tensor

MOMENTUM, SECOND_MOMENT_DECAY, COVARIANCE_DECAY, EPSILON = 0.95, 0.99, 0.97, 1e-12
EARLY_REFRESHES, REFRESH_STEPS = (1, 3, 6, 10, 15, 25), 40
ADAM_LEARNING_RATE_RATIO = 1 / 3
MAX_ROTATED_SIZE = 600  # larger rotations would double the time of a CSformer's step

type Eigensystems = dict[int, tuple[Array, Array]]


@keras.saving.register_keras_serializable("cskeras")
class Soap(keras.optimizers.Optimizer):
    """Run Adam in the eigenbases of the row and column covariances of each matrix's gradient.

    Neighboring pixels are strongly correlated, so a convolution's loss is ill-conditioned in the
    standard basis. Pass `Refresh()` to `fit`; without it the bases stay fixed and this is Adam.

    Args:
        learning_rate: For matrices. Other weights use Adam at a third of this learning rate.
        plain: Matrices whose path contains one of these strings count as other weights.
        **kwargs: See `keras.optimizers.Optimizer`.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
        >>> model.compile(Soap(0.01), "mse")
        >>> history = model.fit(np.eye(2), np.eye(2), callbacks=[Refresh()], verbose=0)
    """

    def __init__(self, learning_rate: Any, plain: tuple[str, ...] = (), **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.plain = tuple(plain)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momenta = [self.add_variable_from_reference(v, "momentum") for v in variables]
        self._second_moments = [
            self.add_variable_from_reference(v, "second_moment") for v in variables
        ]
        # For each weight, keyed by the matrix axis that they rotate.
        self._gradient_covariances, self._eigenbases = [], []
        for v in variables:
            is_rotated = v.ndim == 2 and not any(name in v.path for name in self.plain)
            shapes = [
                (i, (n, n)) for i, n in enumerate(v.shape) if is_rotated and n <= MAX_ROTATED_SIZE
            ]
            self._gradient_covariances.append(
                {i: self.add_variable(s, name="covariance") for i, s in shapes}
            )
            self._eigenbases.append(
                {i: self.add_variable(s, "identity", name="eigenbasis") for i, s in shapes}
            )

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        index = compat.get_variable_index(self, variable)
        gradient, step = ops.convert_to_tensor(gradient), ops.cast(self.iterations + 1, "float32")
        momentum = self._update_ema(self._momenta[index], gradient, MOMENTUM) / (1 - MOMENTUM**step)
        for axis, covariance in self._gradient_covariances[index].items():
            rows = ops.transpose(gradient) if axis else gradient
            self._update_ema(covariance, ops.matmul(rows, ops.transpose(rows)), COVARIANCE_DECAY)
        bases = self._eigenbases[index]
        gradient, momentum = _rotate(gradient, bases), _rotate(momentum, bases)
        second_moment = self._update_ema(
            self._second_moments[index], gradient**2, SECOND_MOMENT_DECAY
        )
        update = momentum / (ops.sqrt(second_moment / (1 - SECOND_MOMENT_DECAY**step)) + EPSILON)
        # After a refresh, momentum may lie along an eigenvector whose second moment is still 0.
        update = _rotate(ops.clip(update, -1, 1), {i: ops.transpose(a) for i, a in bases.items()})
        self.assign_sub(
            variable, update * learning_rate * (1 if bases else ADAM_LEARNING_RATE_RATIO)
        )

    def _update_ema(self, average: keras.Variable, sample: Tensor, decay: float) -> Tensor:
        updated = decay * average + (1 - decay) * sample
        self.assign(average, updated)
        return updated

    def read_covariances(self) -> list[dict[int, Array]]:
        """Copy the gradient covariances to the host, by weight and axis."""
        return [
            {axis: np.array(to_numpy(covariance)) for axis, covariance in each.items()}
            for each in self._gradient_covariances
        ]

    def refresh(self, step: int, eigensystems: Iterable[Eigensystems] | None = None) -> None:
        """Assign the eigenbases, by default those of the current covariances.

        They are computed on the host, because XLA's eigh is very slow.
        """
        if eigensystems is None:
            eigensystems = parallel_map(_compute_eigensystems, self.read_covariances())
        for systems, bases, second_moment in zip(
            eigensystems, self._eigenbases, self._second_moments, strict=True
        ):
            for axis, (_, vectors) in systems.items():
                bases[axis].assign(vectors)
            if systems and step < REFRESH_STEPS:
                # Early rotations are large, so the second moments are reset from the eigenvalues.
                scale = (1 - SECOND_MOMENT_DECAY**step) / (1 - COVARIANCE_DECAY**step)
                rows, cols = (
                    systems[i][0].clip(0) * scale
                    if i in systems
                    else to_numpy(second_moment).sum(1 - i)
                    for i in (0, 1)
                )
                second_moment.assign(np.outer(rows / (rows.sum() + 1e-30), cols))

    def get_config(self) -> Config:
        return super().get_config() | {"plain": self.plain}


def _compute_eigensystems(covariances: dict[int, Array]) -> Eigensystems:
    """Return eigenvalues and eigenvectors by axis, or nothing if training has diverged."""
    if not all(np.isfinite(covariance).all() for covariance in covariances.values()):
        return {}
    return {axis: np.linalg.eigh(covariance) for axis, covariance in covariances.items()}


def _rotate(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        matrix = ops.matmul(matrix, basis) if axis else ops.matmul(ops.transpose(basis), matrix)
    return matrix


class Refresh(keras.callbacks.Callback):
    """Refresh a `Soap` optimizer's eigenbases: often at first, then every 40 steps.

    An accelerator does not wait for the later ones: they are computed on a thread while it trains,
    and assigned at the next refresh.

    Args:
        step: Steps finished before a resumption.
    """

    def __init__(self, step: int = 0) -> None:
        super().__init__()
        self.step = step
        self._pending: Future[list[Eigensystems]] | None = None

    def on_train_begin(self, logs: object = None) -> None:
        self._steps_per_execution = self.model.steps_per_execution
        self._executor = ThreadPoolExecutor(1) if hardware.list_accelerators() else None

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        steps = range(self.step + 1, self.step + self._steps_per_execution + 1)
        self.step = steps[-1]
        if not any(step in EARLY_REFRESHES or step % REFRESH_STEPS == 0 for step in steps):
            return
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if self._executor is None or self.step < REFRESH_STEPS:
            optimizer.refresh(self.step)
            return
        if self._pending is not None:
            optimizer.refresh(self.step, self._pending.result())
        eigensystems = map(_compute_eigensystems, optimizer.read_covariances())
        self._pending = self._executor.submit(list, eigensystems)
