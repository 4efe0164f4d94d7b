"""Minibatches, each a pure function of the dataset, the settings, the seed and the step."""

from roikit.batches.stream import Batch, Batches

__all__ = ["Batch", "Batches"]
