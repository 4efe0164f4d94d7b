"""Sampling a balanced set of foreground and background candidates."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from roikit import boxes
from roikit.settings.model import RoiSettings, RpnSettings
from roikit.targets.match import Match, SampleMasks, covered, label_anchors, label_rois, match
from roikit.utils.arrays import Array, namespace


class Rng(Protocol):
    """A numpy `Generator`, a `RandomState`, or the `numpy.random` module."""

    def choice(self, population: int, size: int, /, *, replace: bool) -> Any: ...


class Sample(NamedTuple):
    """S sampled candidates, of which the first F are foreground."""

    indices: Array  # (S,) into the candidates
    objects: Array  # (F,) index of each foreground candidate's ground-truth box

    @property
    def foreground(self) -> Array:
        return self.indices[: len(self.objects)]


def subsample(mask: Array, max_count: int, rng: Rng) -> Array:
    """Up to `max_count` random indices at which the (N,) `mask` is set, in the order drawn."""
    indices = namespace(mask).where(mask)[0]
    if len(indices) == 0:
        return indices
    return indices[rng.choice(len(indices), min(max_count, len(indices)), replace=False)]


def sample(matches: Match, masks: SampleMasks, total: int, max_foreground: int, rng: Rng) -> Sample:
    """Up to `max_foreground` foreground candidates, then background ones up to `total`."""
    foreground = subsample(masks.foreground, max_foreground, rng)
    background = subsample(masks.background, total - len(foreground), rng)
    indices = namespace(foreground).concatenate([foreground, background])
    return Sample(indices, matches.objects[foreground])


def sample_anchors(
    anchors: Array, gt_boxes: Array, ignored: Array, settings: RpnSettings, rng: Rng, size: Any
) -> Sample:
    """A sample of (N, 4) anchors, given (G, 4) and ignored (M, 4) boxes and the image's (h, w)."""
    if settings.anchors_inside_only:
        is_inside = (boxes.clip(anchors, size[1], size[0]) == anchors).all(axis=1)
        inside = namespace(anchors).where(is_inside)[0]
        if len(inside):
            unrestricted = replace(settings, anchors_inside_only=False)
            sampled = sample_anchors(anchors[inside], gt_boxes, ignored, unrestricted, rng, size)
            return sampled._replace(indices=inside[sampled.indices])
    iou = boxes.iou(gt_boxes, anchors)
    matches = match(iou)
    thresholds = settings.anchor_foreground_iou, settings.anchor_background_iou
    masks = label_anchors(iou, matches.overlaps, *thresholds, top_k=settings.anchor_claims)
    masks = _exclude_ignored(masks, anchors, ignored, settings.anchor_background_iou)
    total = settings.anchors_per_image
    return sample(matches, masks, total, int(total * settings.anchor_foreground_share), rng)


def roi_sample_masks(
    rois: Array, overlaps: Array, ignored: Array, settings: RoiSettings
) -> SampleMasks:
    """The masks of (N, 4) RoIs, given their (N,) best IoUs and the (M, 4) ignored boxes."""
    masks = label_rois(overlaps, settings.foreground_iou, settings.background_iou)
    return _exclude_ignored(masks, rois, ignored, settings.background_iou[1])


def sample_rois(
    rois: Array, matches: Match, ignored: Array, settings: RoiSettings, rng: Rng
) -> Sample:
    """A sample of (N, 4) RoIs, given their matches and the (M, 4) ignored boxes."""
    masks = roi_sample_masks(rois, matches.overlaps, ignored, settings)
    total = settings.rois_per_image
    return sample(matches, masks, total, round(total * settings.foreground_share), rng)


def _exclude_ignored(
    masks: SampleMasks, candidates: Array, ignored: Array, fraction: float
) -> SampleMasks:
    """`masks` with no background among the candidates that lie on a difficult or crowd object."""
    if len(ignored) == 0:
        return masks
    return masks._replace(background=masks.background & ~covered(candidates, ignored, fraction))
