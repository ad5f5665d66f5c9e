"""Unrolled solvers: learned stages that alternate with data-consistency steps."""

from cskeras.models.unrolled.any_patterns import UnrolledAny
from cskeras.models.unrolled.spectral import Unrolled

__all__ = ["Unrolled", "UnrolledAny"]
