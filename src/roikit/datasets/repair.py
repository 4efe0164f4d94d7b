"""Holding an entry's labels against its image, and mending what has only one sensible reading."""

import math

import numpy as np

from roikit import images
from roikit.datasets.annotations import Corners, Entry, Label
from roikit.errors import DataError, Problem
from roikit.images import Header, Size
from roikit.utils import limits

# Rounding in label files puts edges this far outside the image, in pixels. It is no fault.
ROUNDING = 0.02
FRACTION_ROUNDING = 1e-4  # the same for fractions, as a share of the image


def against_image(entry: Entry, warnings: list[Problem]) -> tuple[Size, list[Label]]:
    """The upright size and the labels in pixel edges on it. Raises `DataError` if unusable."""
    _refuse_known_faults(entry)
    if entry.image is None:
        raise DataError([entry.problem("missing-image", "its image is missing")])
    header = images.read_header(entry.image)
    drawn_on_stored = _drawn_on_stored_pixels(entry, header, warnings)
    frame = header.stored_size if drawn_on_stored else header.size

    labels = []
    for label in entry.labels:
        box = _clipped(entry, label, _edges(entry, label, frame, warnings), frame, warnings)
        if box is not None:
            box = tuple(header.turn_boxes(np.array([box]))[0]) if drawn_on_stored else box
            labels.append(label._replace(corners=box))
    return header.size, labels


def without_image(entry: Entry, warnings: list[Problem]) -> tuple[Size, list[Label]]:
    """The labels as written, for scoring results as other evaluators do. The size may be 0, 0."""
    if entry.units == "fractions":
        return against_image(entry, warnings)
    _refuse_known_faults(entry)
    size = entry.size or (0, 0)
    return size, [own._replace(corners=_edges(entry, own, size, warnings)) for own in entry.labels]


def _refuse_known_faults(entry: Entry) -> None:
    if entry.errors:
        raise DataError(entry.errors)
    if len(entry.labels) > limits.OBJECTS_PER_IMAGE:
        message = f"the image has more than the limit of {limits.OBJECTS_PER_IMAGE:,} objects"
        raise DataError([entry.problem("too-large", message)])
    if entry.units != "fractions" and entry.labels and all(map(_is_fractional, entry.labels)):
        message = "its boxes lie between 0 and 1, like fractions, but this format holds pixels"
        raise DataError([entry.problem("wrong-units", message)])


def _is_fractional(label: Label) -> bool:
    x1, y1, x2, y2 = label.corners
    return (
        min(label.corners) >= -0.01
        and max(label.corners) <= 1.01
        and 0 < abs(x2 - x1) * abs(y2 - y1) < 1
    )


def _drawn_on_stored_pixels(entry: Entry, header: Header, warnings: list[Problem]) -> bool:
    """Some tools ignore EXIF rotation. Only the declared size can show that one did."""
    if entry.size not in (None, header.size):
        if entry.size == header.stored_size:
            message = "the boxes were drawn without EXIF rotation, so they are turned to match"
            warnings.append(entry.problem("exif-rotation", message))
            return True
        message = f"declares {_show_size(entry.size)}, but the image is {_show_size(header.size)}"
        warnings.append(entry.problem("size-mismatch", message + "; the boxes are not rescaled"))
    size_tells = entry.size == header.size != header.stored_size
    if header.orientation != 1 and entry.labels and not size_tells:
        message = (
            f"the image has EXIF orientation {header.orientation}, and the boxes are taken to be "
            "on the upright picture; look at it with roikit preview"
        )
        warnings.append(entry.problem("exif-rotation", message))
    return False


def _edges(entry: Entry, label: Label, frame: Size, warnings: list[Problem]) -> Corners:
    x1, y1, x2, y2 = label.corners
    if x1 > x2 or y1 > y2:
        warnings.append(entry.problem("swapped-corners", f"{_show(label)} had its corners swapped"))
        (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
    if entry.units == "ordinals":
        return x1 - 1, y1 - 1, x2, y2
    if entry.units == "fractions":
        return x1 * frame[0], y1 * frame[1], x2 * frame[0], y2 * frame[1]
    return x1, y1, x2, y2


def _clipped(
    entry: Entry, label: Label, box: Corners, frame: Size, warnings: list[Problem]
) -> Corners | None:
    x1, y1, x2, y2 = inside = (
        max(box[0], 0.0),
        max(box[1], 0.0),
        min(box[2], frame[0]),
        min(box[3], frame[1]),
    )
    thinnest = min(x2 - x1, y2 - y1)
    if thinnest <= ROUNDING:
        message = f"{_show(label)} has no area inside the image, so it is dropped"
        warnings.append(entry.problem("empty-box", message))
        return None
    slack = FRACTION_ROUNDING * max(frame) if entry.units == "fractions" else 0
    if math.dist(inside, box) > max(ROUNDING, slack):
        message = f"{_show(label)} passes the edge of the {_show_size(frame)} image; it is clipped"
        warnings.append(entry.problem("clipped-box", message, inside))
    if thinnest <= 1:
        message = f"{_show(label)} is no more than one pixel across; was it a stray click?"
        warnings.append(entry.problem("one-pixel-box", message, inside))
    return inside


def _show(label: Label) -> str:
    return f"the {label.name} box ({', '.join(f'{value:g}' for value in label.corners)})"


def _show_size(size: Size | None) -> str:
    return "x".join(map(str, size or ()))
