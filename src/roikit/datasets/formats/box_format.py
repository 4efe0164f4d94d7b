"""Inferring the meaning of a box's four numbers, in formats that leave it open."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from roikit.datasets.annotations import AnnotationSet
from roikit.datasets.formats import shapes
from roikit.errors import Problem
from roikit.settings.data import BoxFormat

# What a file says of its boxes: their format, their usual one, or only that they end with a size.
Convention = BoxFormat | Literal["usually xyxy", "usually xywh", "x, y and size"]

_CHOICES = {
    "xyxy": "two corners (--box-format xyxy)",
    "xywh": "the top left corner, width and height (--box-format xywh)",
    "cxcywh": "the centre, width and height (--box-format cxcywh)",
}
_MAX_SWAPPED_FRACTION = 0.05  # of real corners, which a few backwards drags may swap


def settle(
    parsed: Mapping[Path, AnnotationSet], convention: Convention, chosen: BoxFormat | None
) -> None:
    """Turn the labels' four numbers into corners, or give each file an error if that is a guess.

    The files of all splits are judged together, since a small one alone says little.
    """
    annotations = [annotation for one in parsed.values() for annotation in one.annotations]
    values = np.array([label.corners for one in annotations for label in one.labels])
    if len(values) == 0:
        return
    are_fractions = bool(np.abs(values).max() <= 1.01)
    readings = [chosen] if chosen else _readings(values, convention, are_fractions)
    if len(readings) > 1:
        message = f"a box's four numbers could be {' or '.join(_CHOICES[r] for r in readings)}"
        for file, annotation_set in parsed.items():
            annotation_set.annotations.clear()
            annotation_set.errors.append(Problem("ambiguous", str(file), message))
        return
    for annotation in annotations:
        annotation.units = "normalised" if are_fractions else "pixels"
        annotation.labels = [
            label._replace(corners=shapes.to_corners(label.corners, readings[0]))
            for label in annotation.labels
        ]


def _readings(values: np.ndarray, convention: Convention, are_fractions: bool) -> list[BoxFormat]:
    """The box formats that fit the (N, 4) values. The usual one wins unless they contradict it."""
    starts, ends = values[:, :2], values[:, 2:]
    could_be_corners = (ends < starts).any(axis=1).mean() <= _MAX_SWAPPED_FRACTION
    could_be_centres = (starts - ends / 2).min() >= (-0.01 if are_fractions else -1)
    if convention == "usually xyxy":
        return ["xyxy"] if could_be_corners else ["xyxy", "xywh", "cxcywh"]
    if convention == "usually xywh":
        if could_be_corners:
            return ["xywh", "xyxy", "cxcywh"] if could_be_centres else ["xywh", "xyxy"]
        # Pixels are usually COCO's, but fractions are as often YOLO's.
        return ["xywh", "cxcywh"] if could_be_centres and are_fractions else ["xywh"]
    if convention == "x, y and size":
        return ["xywh", "cxcywh"] if could_be_centres else ["xywh"]
    return [convention]
