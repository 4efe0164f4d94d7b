"""`fast_rcnn.train`."""

from roikit.legacy.roidb import filter_roidb, get_training_roidb

__all__ = ["filter_roidb", "get_training_roidb"]
