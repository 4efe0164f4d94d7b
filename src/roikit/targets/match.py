"""Matching candidates (anchors or RoIs) to the objects of one image."""

from typing import NamedTuple

from roikit import boxes
from roikit.utils.arrays import Array, namespace


class Match(NamedTuple):
    """For each of N candidates, the object that it overlaps most."""

    objects: Array  # (N,) int; 0 where there is no object
    overlaps: Array  # (N,) IoU with that object


class SampleMasks(NamedTuple):
    """What each of N candidates may be sampled as. Those that are neither teach nothing."""

    foreground: Array  # (N,) bool
    background: Array  # (N,) bool


def match(iou: Array) -> Match:
    """`iou` is (G, N), objects by candidates. Of equal overlaps the first object wins."""
    xp = namespace(iou)
    if len(iou) == 0:
        nothing = iou.sum(axis=0)
        return Match(xp.zeros_like(nothing, dtype=xp.int64), nothing)
    if xp.__name__ == "torch":  # one pass, and its argmax is slow along this axis
        overlaps, objects = iou.max(dim=0)
        return Match(objects, overlaps)
    return Match(iou.argmax(axis=0), iou.max(axis=0))


def label_rois(overlaps: Array, foreground: float, background: tuple[float, float]) -> SampleMasks:
    """`overlaps` is (N,). Background lies from the first of its two bounds up to the second."""
    low, high = background
    return SampleMasks(overlaps >= foreground, (overlaps >= low) & (overlaps < high))


def label_anchors(
    iou: Array,
    overlaps: Array,
    foreground: float,
    background: float,
    rescue_above: float = 0.0,
    claims: int = 1,
) -> SampleMasks:
    """As `judge_rois`, but each object also claims its best anchors, however poor they are.

    `iou` is (G, N) and `overlaps` (N,). An object takes the anchors at its `claims` highest IoUs,
    as far as those are above `rescue_above`.
    """
    xp = namespace(iou)
    least = xp.amax(iou, axis=1, keepdims=True)
    for _ in range(claims - 1):
        least = xp.amax(iou * (iou < least), axis=1, keepdims=True)
    claimed = ((iou >= least) & (iou > rescue_above)).any(axis=0)
    positive = (overlaps >= foreground) | claimed
    return SampleMasks(positive, (overlaps < background) & ~positive)


def covered(candidates: Array, regions: Array, share: float) -> Array:
    """(N,) bool: which of the (N, 4) candidates have more than `share` inside one of `regions`."""
    return (boxes.coverage(regions, candidates) > share).any(axis=0)


def exclude_ignored(
    verdict: SampleMasks, candidates: Array, ignored: Array, share: float
) -> SampleMasks:
    """Keep what lies on a difficult or crowd object, (M, 4) `ignored`, out of the background."""
    if len(ignored) == 0:
        return verdict
    return SampleMasks(
        verdict.foreground, verdict.background & ~covered(candidates, ignored, share)
    )
