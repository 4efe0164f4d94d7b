"""Matching candidates (anchors or RoIs) to the ground-truth boxes of one image."""

from typing import NamedTuple

from roikit import boxes
from roikit.utils.arrays import Array, namespace


class Match(NamedTuple):
    """For each of N candidates, the ground-truth box that it overlaps most."""

    objects: Array  # (N,) index of that box; 0 if the image has none
    overlaps: Array  # (N,) IoU with that box


class SampleMasks(NamedTuple):
    """What each of N candidates may be sampled as. Those that are neither add no loss."""

    foreground: Array  # (N,) bool
    background: Array  # (N,) bool


def match(iou: Array) -> Match:
    """Each candidate's best match, from (G, N) IoUs. The first ground-truth box wins a tie."""
    xp = namespace(iou)
    if len(iou) == 0:
        zeros = iou.sum(axis=0)
        return Match(xp.zeros_like(zeros, dtype=xp.int64), zeros)
    if xp.__name__ == "torch":  # one pass; torch's argmax is slow along this axis
        overlaps, gt_indices = iou.max(dim=0)
        return Match(gt_indices, overlaps)
    return Match(iou.argmax(axis=0), iou.max(axis=0))


def label_rois(overlaps: Array, foreground: float, background: tuple[float, float]) -> SampleMasks:
    """Masks from (N,) best IoUs: at least `foreground`, or in the half-open `background` range."""
    low, high = background
    return SampleMasks(overlaps >= foreground, (overlaps >= low) & (overlaps < high))


def label_anchors(
    iou: Array,
    overlaps: Array,
    foreground: float,
    background: float,
    min_top_iou: float = 0.0,
    top_k: int = 1,
) -> SampleMasks:
    """Masks from (G, N) IoUs and their (N,) maxima: by threshold, plus low-quality matches.

    The anchors at each object's `top_k` highest IoUs are foreground too, if above `min_top_iou`.
    """
    xp = namespace(iou)
    kth_best_iou = xp.amax(iou, axis=1, keepdims=True)
    for _ in range(top_k - 1):
        kth_best_iou = xp.amax(iou * (iou < kth_best_iou), axis=1, keepdims=True)
    is_top_k = ((iou >= kth_best_iou) & (iou > min_top_iou)).any(axis=0)
    is_foreground = (overlaps >= foreground) | is_top_k
    return SampleMasks(is_foreground, (overlaps < background) & ~is_foreground)


def covered(candidates: Array, regions: Array, fraction: float) -> Array:
    """(N,) bool: which (N, 4) candidates have over `fraction` of their area inside one region."""
    return (boxes.coverage(regions, candidates) > fraction).any(axis=0)
