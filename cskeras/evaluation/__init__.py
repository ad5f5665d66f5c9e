"""Scoring and comparing models on sets of images."""

from cskeras.evaluation.comparing import compare
from cskeras.evaluation.comparison import Comparison
from cskeras.evaluation.report import Average, Report, Score
from cskeras.evaluation.scoring import evaluate

__all__ = ["Average", "Comparison", "Report", "Score", "compare", "evaluate"]
