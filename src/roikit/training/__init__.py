"""From a table of labelled images to a trained detector."""

from roikit.training.run import train

__all__ = ["train"]
