"""Training inputs and targets: noise augmentation and distillation from a teacher."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import cast

import numpy as np

from cskeras import hardware, zoo
from cskeras.backend import to_numpy
from cskeras.data import batches
from cskeras.data.synthetic import ImagesWithTargets
from cskeras.models import CSModel, UnrolledAny
from cskeras.training.recipes import Recipe
from cskeras.types import Array, Images

NOISE_RANGE = (0.02, 0.5)  # standard deviations, sampled log-uniformly
TEACHER_WEIGHT = 0.85
TEACHER_CHUNK_PIXELS = 1 << 19  # one batch is too little work for an efficient teacher call


def generate_pairs(
    images: Images, recipe: Recipe, step: int, teachers: Sequence[UnrolledAny]
) -> Iterator[tuple[Array, Array]]:
    """Yield (inputs, targets) from `step` on. Each teacher takes an equal part of a batch."""
    images = ImagesWithTargets(images, recipe.synthetic_fraction)
    stream = batches(images, recipe.cropping, recipe.batch_size, recipe.seed, step)
    batch_count = math.ceil(TEACHER_CHUNK_PIXELS / (recipe.batch_size * recipe.cropping.size**2))
    while True:
        chunk = np.stack(list(islice(stream, batch_count)))
        for batch, targets in zip(chunk, _distill_targets(chunk, teachers), strict=True):
            rng, inputs = np.random.default_rng((recipe.seed, step, 1)), batch.copy()
            for index in np.flatnonzero(rng.random(len(batch)) < recipe.noisy_share):
                deviation = np.exp(rng.uniform(*np.log(NOISE_RANGE)))
                inputs[index] += rng.normal(0, deviation, batch.shape[1:])
            yield inputs, targets
            step += 1


def load_teachers(preset: str, student_models: Sequence[CSModel]) -> list[UnrolledAny]:
    """Return `preset` loaded with the sampling of each of `student_models`."""
    if any(student.sampling.trainable_weights for student in student_models):
        raise ValueError("A `teacher` needs fixed patterns: set learn_sampling=False.")
    teachers = {}
    for student in dict.fromkeys(student_models):
        teacher = zoo.load(preset, sampling=student.sampling, dtype=hardware.get_fastest_policy())
        teacher.trainable = False  # or PyTorch would record gradients
        teachers[student] = cast(UnrolledAny, teacher)  # no other loads with `sampling`
    return [teachers[student] for student in student_models]


def _distill_targets(chunk: Array, teachers: Sequence[UnrolledAny]) -> Array:
    """Blend the batches of `chunk` with the teachers' reconstructions.

    That removes most of the detail that the measurements do not determine, which dominates a
    decoder's error and only adds noise to the gradient.
    """
    targets = chunk.copy()
    for index, teacher in enumerate(teachers):
        part = np.split(targets, len(teachers), axis=1)[index]
        crops = part.reshape(-1, *part.shape[2:])
        decoded = to_numpy(teacher.decode(teacher.sampling(crops), noise=0))
        restored = decoded[:, : crops.shape[1], : crops.shape[2]].reshape(part.shape)
        part += TEACHER_WEIGHT * (restored - part)
    return targets
