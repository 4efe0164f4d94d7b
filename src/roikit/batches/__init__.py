"""Minibatches, each a pure function of the dataset, the settings, the seed and the step."""

from roikit.batches.build import Batch
from roikit.batches.stream import Batches

__all__ = ["Batch", "Batches"]
