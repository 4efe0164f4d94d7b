"""Scoring detections against a dataset. Nothing here needs torch."""

from roikit.metrics.evaluation import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
