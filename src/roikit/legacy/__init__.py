"""The data layer, functions and commands of py-faster-rcnn and of its TensorFlow and PyTorch ports.

Their boxes are inclusive: x2 and y2 are the last pixels inside. These modules add 1, call the
core, and keep the quirks that change a number or a random draw (docs/legacy.md).
"""

from roikit.legacy.aliases import install
from roikit.legacy.roidb import combined_roidb, get_roidb
from roikit.legacy.train.entry_points import train_fast_rcnn, train_rpn

__all__ = ["combined_roidb", "get_roidb", "install", "train_fast_rcnn", "train_rpn"]
