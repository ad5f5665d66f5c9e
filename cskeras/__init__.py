"""Compressive image sensing on Keras 3: a few linear measurements in, the image out."""

from cskeras import backend as backend

# isort: split
from cskeras import baselines, data, layers, metrics, training, zoo
from cskeras.calibration.pattern_export import save_patterns
from cskeras.evaluation import Comparison, Report, compare, evaluate
from cskeras.models import SDA, CSformer, CSModel, Unrolled, UnrolledAny
from cskeras.models.exporting import export
from cskeras.sampling import BlockSampling, Measurements, SpectralSampling

__version__ = "0.2.0"

__all__ = [
    "SDA",
    "BlockSampling",
    "CSModel",
    "CSformer",
    "Comparison",
    "Measurements",
    "Report",
    "SpectralSampling",
    "Unrolled",
    "UnrolledAny",
    "baselines",
    "compare",
    "data",
    "evaluate",
    "export",
    "layers",
    "metrics",
    "save_patterns",
    "training",
    "zoo",
]
