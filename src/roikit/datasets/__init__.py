"""Reading datasets as people have them, and writing them out again."""

from roikit.datasets.dataset import Dataset
from roikit.datasets.opening import load, open_dataset

__all__ = ["Dataset", "load", "open_dataset"]
