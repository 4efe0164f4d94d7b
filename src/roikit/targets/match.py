"""Matching candidates (anchors or RoIs) to the ground-truth boxes of one image."""

from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.utils.arrays import Array


class Match(NamedTuple):
    """For each of N candidates, the ground-truth box that it overlaps most."""

    objects: np.ndarray  # (N,) index of that box; 0 if the image has none
    overlaps: np.ndarray  # (N,) IoU with that box


class SampleMasks(NamedTuple):
    """The foreground and background among N candidates. The others add no loss."""

    foreground: Array  # (N,) bool
    background: Array  # (N,) bool


def match(iou: np.ndarray) -> Match:
    """Each candidate's best match, from (G, N) IoUs. The first ground-truth box wins a tie."""
    if len(iou) == 0:
        return Match(np.zeros(iou.shape[1], np.int64), iou.sum(axis=0))
    return Match(iou.argmax(axis=0), iou.max(axis=0))


def label_rois(overlaps: Array, foreground: float, background: tuple[float, float]) -> SampleMasks:
    """Masks from (N,) best IoUs: at least `foreground`, or in the half-open `background` range."""
    low, high = background
    return SampleMasks(overlaps >= foreground, (overlaps >= low) & (overlaps < high))


def covered(candidates: Array, regions: Array, fraction: float) -> Array:
    """(N,) bool: which (N, 4) candidates have over `fraction` of their area inside one region."""
    return (boxes.coverage(regions, candidates) > fraction).any(axis=0)
