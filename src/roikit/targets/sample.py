"""Drawing a balanced sample of candidates. Randomness is always an argument."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from roikit import boxes
from roikit.settings.model import RoiSettings, RpnSettings
from roikit.targets.match import (
    Match,
    SampleMasks,
    exclude_ignored,
    label_anchors,
    label_rois,
    match,
)
from roikit.utils.arrays import Array, namespace


class Chooser(Protocol):
    """A numpy `Generator`, a `RandomState`, or the `numpy.random` module."""

    def choice(self, population: int, size: int, /, *, replace: bool) -> Any: ...


def subsample(mask: Array, most: int, rng: Chooser) -> Array:
    """Up to `most` of the indices where the (N,) `mask` is set, in the order drawn."""
    indices = namespace(mask).where(mask)[0]
    if len(indices) == 0:
        return indices
    return indices[rng.choice(len(indices), min(most, len(indices)), replace=False)]


class Sample(NamedTuple):
    """S chosen candidates. The first F are foreground."""

    indices: Array  # (S,)
    objects: Array  # (F,) the object that each of those is matched to

    @property
    def foreground(self) -> Array:
        return self.indices[: len(self.objects)]


def sample(
    matched: Match, verdict: SampleMasks, total: int, most_foreground: int, rng: Chooser
) -> Sample:
    """Foreground first, then as much background as there is to fill `total`."""
    foreground = subsample(verdict.foreground, most_foreground, rng)
    background = subsample(verdict.background, total - len(foreground), rng)
    indices = namespace(foreground).concatenate([foreground, background])
    return Sample(indices, matched.objects[foreground])


def sample_anchors(
    anchors: Array, objects: Array, ignored: Array, settings: RpnSettings, rng: Chooser, size: Any
) -> Sample:
    """From (N, 4) anchors, given an image's (G, 4) objects, (M, 4) ignored ones and (h, w) size."""
    if settings.anchors_inside_only:
        inside = (boxes.clip(anchors, size[1], size[0]) == anchors).all(axis=1)
        rows = namespace(anchors).where(inside)[0]
        if len(rows):
            anywhere = replace(settings, anchors_inside_only=False)
            chosen = sample_anchors(anchors[rows], objects, ignored, anywhere, rng, size)
            return chosen._replace(indices=rows[chosen.indices])
    iou = boxes.iou(objects, anchors)
    matched = match(iou)
    background = settings.anchor_background_iou
    verdict = label_anchors(
        iou,
        matched.overlaps,
        settings.anchor_foreground_iou,
        background,
        claims=settings.anchor_claims,
    )
    total = settings.anchors_per_image
    most = int(total * settings.anchor_foreground_share)
    return sample(matched, exclude_ignored(verdict, anchors, ignored, background), total, most, rng)


def label_image_rois(
    rois: Array, overlaps: Array, ignored: Array, settings: RoiSettings
) -> SampleMasks:
    """For (N, 4) RoIs and their (N,) overlaps, given an image's (M, 4) ignored objects."""
    verdict = label_rois(overlaps, settings.foreground_iou, settings.background_iou)
    return exclude_ignored(verdict, rois, ignored, settings.background_iou[1])


def sample_rois(
    rois: Array, matched: Match, ignored: Array, settings: RoiSettings, rng: Chooser
) -> Sample:
    """From (N, 4) RoIs that are already matched."""
    verdict = label_image_rois(rois, matched.overlaps, ignored, settings)
    total = settings.rois_per_image
    return sample(matched, verdict, total, round(total * settings.foreground_share), rng)
