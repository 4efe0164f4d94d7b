"""Reading datasets as people have them, and writing them out again."""

from roikit.formats.dataset import Dataset
from roikit.formats.opening import load, open_dataset

__all__ = ["Dataset", "load", "open_dataset"]
