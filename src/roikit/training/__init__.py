"""From a table of labelled images to a trained detector."""

from roikit.training.launch import train

__all__ = ["train"]
