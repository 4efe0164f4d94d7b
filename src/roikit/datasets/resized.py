"""Boxes whose label file declares another size than their image has."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.datasets.annotations import ImageAnnotation
from roikit.images import Header

_OVERSHOOT = 1.02  # a box that ends within this multiple of a side still fits it
_STRAY_SHARE = 0.05  # of the boxes, which may pass the edge of the size that they were drawn at
_NEGLIGIBLE = 0.05  # a change of scale that is too small to be worth stopping for
_CENTRE_STD = 0.15  # of a box's centre about the image's, as a share of the side


class _Mismatch(NamedTuple):
    annotation: ImageAnnotation
    declared: np.ndarray  # (2,) width and height
    actual: np.ndarray  # (2,)

    @property
    def corners(self) -> np.ndarray:
        return np.array([label.corners for label in self.annotation.labels])

    @property
    def change(self) -> str:
        """The image against its declared size: "shrunk", "enlarged" or "reshaped"."""
        factors = self.actual / self.declared
        if np.ptp(factors) > (1 / self.declared).sum() * max(factors.max(), 1):  # beyond rounding
            return "reshaped"
        return "shrunk" if factors.mean() < 1 else "enlarged"


def settle_sizes(images: Iterable[tuple[ImageAnnotation, Header]]) -> None:
    """Scale the boxes of images that were resized after labelling; if that is unclear, add errors.

    Images that changed in the same way are judged together, since one alone says little.
    """
    groups = defaultdict(list)
    for annotation, header in images:
        is_in_pixels = annotation.labels and annotation.units != "normalised"
        if is_in_pixels and annotation.size not in (None, header.size, header.stored_size):
            mismatch = _Mismatch(annotation, np.array(annotation.size), np.array(header.size))
            groups[mismatch.change].append(mismatch)

    for change, group in groups.items():
        if change == "reshaped":  # a wrong size, unless the boxes show a crop, a stretch or a turn
            was_resized = None if _overshoots(group, "actual") else False
        else:
            was_resized = _was_resized(group, is_shrunk=change == "shrunk")
        for mismatch in group:
            if was_resized is None:
                _refuse(mismatch)
            elif was_resized:
                _scale(mismatch)


def _was_resized(group: list[_Mismatch], is_shrunk: bool) -> bool | None:
    """Whether the boxes were drawn at the declared size, or None if either size is credible."""
    if _overshoots(group, "actual" if is_shrunk else "declared"):
        return is_shrunk
    # All fit the smaller size. Their centres lie around the middle of the size that is theirs.
    offsets, factors = [], []
    for mismatch in group:
        larger = np.maximum(mismatch.declared, mismatch.actual)
        midpoint = (mismatch.declared + mismatch.actual) / 4
        offsets += [*((boxes.centres(mismatch.corners) - midpoint) / larger).ravel()]
        factors.append(mismatch.actual / mismatch.declared)
    # A size in the image's very proportions is seldom a slip, so only clear signs overrule it.
    towards_declared = np.mean(offsets) if is_shrunk else -np.mean(offsets)
    if towards_declared < -2 * _CENTRE_STD / np.sqrt(len(offsets)):
        return False
    return True if towards_declared > 0 or np.abs(np.log(factors)).max() < _NEGLIGIBLE else None


def _overshoots(group: list[_Mismatch], size: str) -> bool:
    """Whether more than stray boxes pass the edge of the "declared" or the "actual" size."""
    is_past = [(one.corners[:, 2:] > _OVERSHOOT * getattr(one, size)).any(axis=1) for one in group]
    return bool(np.concatenate(is_past).mean() > _STRAY_SHARE)


def _scale(mismatch: _Mismatch) -> None:
    annotation, declared, _ = mismatch
    annotation.add_warning("resized-image", f"{_describe(mismatch)}; the boxes are scaled to match")
    first_edge = np.array([1, 1, 0, 0]) * (annotation.units == "one_based")
    fractions = (mismatch.corners - first_edge) / np.tile(declared, 2)
    annotation.labels = [
        label._replace(corners=tuple(corners), area=None)
        for label, corners in zip(annotation.labels, fractions.tolist(), strict=True)
    ]
    annotation.units, annotation.size = "normalised", None


def _refuse(mismatch: _Mismatch) -> None:
    readings = "the image may have been resized or cropped since, or the size may be wrong"
    advice = "put back the image that was labelled, or correct the size"
    mismatch.annotation.add_error("ambiguous", f"{_describe(mismatch)}: {readings}; {advice}")


def _describe(mismatch: _Mismatch) -> str:
    return "declares {}x{}, but the image is {}x{}".format(*mismatch.declared, *mismatch.actual)
