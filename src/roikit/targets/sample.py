"""Sampling one image's foreground and background on the host, as stored proposals need."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from roikit.settings.model import RoiSettings, RpnSettings
from roikit.targets.match import Match, SampleMasks, covered, label_rois


class Rng(Protocol):
    """A numpy `Generator`, a `RandomState`, or the `numpy.random` module."""

    def choice(self, population: int, size: int, /, *, replace: bool) -> Any: ...


class Sample(NamedTuple):
    """S sampled candidates, of which the first F are foreground."""

    indices: np.ndarray  # (S,) into the candidates
    objects: np.ndarray  # (F,) index of each foreground candidate's ground-truth box

    @property
    def foreground(self) -> np.ndarray:
        return self.indices[: len(self.objects)]


class Quota(NamedTuple):
    """The number of candidates to sample in an image."""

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


def subsample(mask: np.ndarray, max_count: int, rng: Rng) -> np.ndarray:
    """Up to `max_count` random indices at which the (N,) `mask` is set, in the order drawn."""
    indices = np.flatnonzero(mask)
    if len(indices) == 0:
        return indices
    return indices[rng.choice(len(indices), min(max_count, len(indices)), replace=False)]


def sample(matches: Match, masks: SampleMasks, total: int, max_foreground: int, rng: Rng) -> Sample:
    """Up to `max_foreground` foreground candidates, then background ones up to `total`."""
    foreground = subsample(masks.foreground, max_foreground, rng)
    background = subsample(masks.background, total - len(foreground), rng)
    return Sample(np.concatenate([foreground, background]), matches.objects[foreground])


def roi_sample_masks(
    rois: np.ndarray, overlaps: np.ndarray, ignored: np.ndarray, settings: RoiSettings
) -> SampleMasks:
    """The masks of (N, 4) RoIs, given their (N,) best IoUs and the (M, 4) ignored boxes."""
    masks = label_rois(overlaps, settings.foreground_iou, settings.background_iou)
    if len(ignored) == 0:
        return masks
    on_ignored = covered(rois, ignored, settings.background_iou[1])
    return masks._replace(background=masks.background & ~on_ignored)


def sample_rois(
    rois: np.ndarray, matches: Match, ignored: np.ndarray, settings: RoiSettings, rng: Rng
) -> Sample:
    """A sample of (N, 4) RoIs, given their matches and the (M, 4) ignored boxes."""
    masks = roi_sample_masks(rois, matches.overlaps, ignored, settings)
    return sample(matches, masks, *Quota.of_rois(settings), rng)
