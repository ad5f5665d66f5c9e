"""The operators that take measurements, and the measurements themselves."""

from cskeras.sampling.base import Sampling
from cskeras.sampling.block import BlockSampling
from cskeras.sampling.fourier import FourierSampling
from cskeras.sampling.grid import GridSampling
from cskeras.sampling.hadamard import HadamardSampling
from cskeras.sampling.learned import BinaryBlockSampling, NonlinearBlockSampling
from cskeras.sampling.measurements import Measurements
from cskeras.sampling.spectral import SpectralSampling

__all__ = [
    "BinaryBlockSampling",
    "BlockSampling",
    "FourierSampling",
    "GridSampling",
    "HadamardSampling",
    "Measurements",
    "NonlinearBlockSampling",
    "Sampling",
    "SpectralSampling",
]
