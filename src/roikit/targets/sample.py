"""Sampling a balanced set of foreground and background candidates."""

from typing import Any, NamedTuple, Protocol, Self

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


class Quota(NamedTuple):
    """How many candidates are sampled in an image."""

    total: int
    max_foreground: int

    @classmethod
    def of_anchors(cls, settings: RpnSettings) -> Self:
        total = settings.anchors_per_image
        return cls(total, int(total * settings.anchor_foreground_share))

    @classmethod
    def of_rois(cls, settings: RoiSettings) -> Self:
        total = settings.rois_per_image
        return cls(total, round(total * settings.foreground_share))


def subsample(mask: Array, max_count: int, rng: Rng) -> Array:
    """Up to `max_count` random indices at which the (N,) `mask` is set, in the order drawn."""
    indices = namespace(mask).where(mask)[0]
    if len(indices) == 0:
        return indices
    return indices[rng.choice(len(indices), min(max_count, len(indices)), replace=False)]


def draw(masks: SampleMasks, quota: Quota, rng: Rng) -> tuple[Array, int]:
    """The (S,) indices of foreground and then background candidates, and how many are the first."""
    foreground = subsample(masks.foreground, quota.max_foreground, rng)
    background = subsample(masks.background, quota.total - len(foreground), rng)
    return namespace(foreground).concatenate([foreground, background]), len(foreground)


def sample(matches: Match, masks: SampleMasks, total: int, max_foreground: int, rng: Rng) -> Sample:
    """Up to `max_foreground` foreground candidates, then background ones up to `total`."""
    indices, num_foreground = draw(masks, Quota(total, max_foreground), rng)
    return Sample(indices, matches.objects[indices[:num_foreground]])


def match_anchors(
    anchors: Array, gt_boxes: Array, ignored: Array, settings: RpnSettings, size: Any
) -> tuple[Match, SampleMasks]:
    """The matches and masks of (N, 4) anchors, given (G, 4) and ignored (M, 4) boxes and (h, w)."""
    iou = boxes.iou(gt_boxes, anchors)
    if settings.anchors_inside_only:
        is_used = (boxes.clip(anchors, size[1], size[0]) == anchors).all(axis=1)
        is_used |= ~is_used.any()  # an image that is smaller than every anchor
        iou = iou * is_used
    matches = match(iou)
    thresholds = settings.anchor_foreground_iou, settings.anchor_background_iou
    masks = label_anchors(iou, matches.overlaps, *thresholds, top_k=settings.anchor_claims)
    if settings.anchors_inside_only:
        masks = masks._replace(background=masks.background & is_used)
    return matches, _exclude_ignored(masks, anchors, ignored, settings.anchor_background_iou)


def sample_anchors(
    anchors: Array, gt_boxes: Array, ignored: Array, settings: RpnSettings, rng: Rng, size: Any
) -> Sample:
    """A sample of one image's anchors, with the arguments of `match_anchors`."""
    matches, masks = match_anchors(anchors, gt_boxes, ignored, settings, size)
    return sample(matches, masks, *Quota.of_anchors(settings), rng)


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
    return sample(matches, masks, *Quota.of_rois(settings), rng)


def _exclude_ignored(
    masks: SampleMasks, candidates: Array, ignored: Array, fraction: float
) -> SampleMasks:
    """`masks` with no background among the candidates that lie on a difficult or crowd object."""
    if len(ignored) == 0:
        return masks
    return masks._replace(background=masks.background & ~covered(candidates, ignored, fraction))
