"""The table of images, objects and stored proposals."""

from roikit.roidb.table import Objects, Record, RoiDB

__all__ = ["Objects", "Record", "RoiDB"]
