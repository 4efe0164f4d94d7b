"""Reading datasets as people have them, and writing them out again."""

from roikit.formats.dataset import Dataset, load

__all__ = ["Dataset", "load"]
