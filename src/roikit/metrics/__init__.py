"""Scoring detections against a dataset. Nothing here needs torch."""

from roikit.metrics.evaluation import Evaluation, evaluate
from roikit.metrics.recall import proposal_recall

__all__ = ["Evaluation", "evaluate", "proposal_recall"]
