"""Drawing a balanced sample of candidates. Randomness is always an argument."""

import enum
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from roikit import boxes
from roikit.arrays import Array, namespace
from roikit.settings.model import RoiSettings, RpnSettings
from roikit.targets.match import Match, Verdict, judge_anchors, judge_rois, match, spare


class Chooser(Protocol):
    """A numpy `Generator`, a `RandomState`, or the `numpy.random` module."""

    def choice(self, population: int, size: int, /, *, replace: bool) -> Any: ...


class Purpose(enum.IntEnum):
    """Keeps the random streams of one seed apart. Changing a number changes every run."""

    ORDER = 0
    SCALE = 1
    AUGMENT = 2
    ROIS = 3
    HOLD_BACK = 4
    NETWORK = 5
    DROPOUT = 6


def generator(seed: int, purpose: Purpose, position: int = 0) -> np.random.Generator:
    """The generator for one use at one position of the sample stream, whoever asks and when."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, position)))


def pick(mask: Array, most: int, rng: Chooser) -> Array:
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
    matched: Match, verdict: Verdict, total: int, most_foreground: int, rng: Chooser
) -> Sample:
    """Foreground first, then as much background as there is to fill `total`."""
    foreground = pick(verdict.foreground, most_foreground, rng)
    background = pick(verdict.background, total - len(foreground), rng)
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
    verdict = judge_anchors(
        iou,
        matched.overlaps,
        settings.anchor_foreground_iou,
        background,
        claims=settings.anchor_claims,
    )
    total = settings.anchors_per_image
    most = int(total * settings.anchor_foreground_share)
    return sample(matched, spare(verdict, anchors, ignored, background), total, most, rng)


def judge_image_rois(
    rois: Array, overlaps: Array, ignored: Array, settings: RoiSettings
) -> Verdict:
    """For (N, 4) RoIs and their (N,) overlaps, given an image's (M, 4) ignored objects."""
    verdict = judge_rois(overlaps, settings.foreground_iou, settings.background_iou)
    return spare(verdict, rois, ignored, settings.background_iou[1])


def sample_rois(
    rois: Array, matched: Match, ignored: Array, settings: RoiSettings, rng: Chooser
) -> Sample:
    """From (N, 4) RoIs that are already matched."""
    verdict = judge_image_rois(rois, matched.overlaps, ignored, settings)
    total = settings.rois_per_image
    return sample(matched, verdict, total, round(total * settings.foreground_share), rng)
