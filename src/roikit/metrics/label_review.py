"""Likely errors in the labels: where a detector disagrees with them, and is sure of itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from roikit import boxes
from roikit.detections import Detections
from roikit.roidb import RoiDB

Kind = Literal["missing box", "wrong class", "loose box", "tight box", "box on nothing"]
KINDS: dict[Kind, str] = {
    "missing box": "a sure detection where there is no label",
    "wrong class": "a label that is detected as another class",
    "loose box": "a label that is larger than the object detected in it, or lies beside it",
    "tight box": "a label that holds only a part of the object detected there",
    "box on nothing": "a label in which nothing is detected, even faintly",
}

MIN_SUSPICION = 0.1
_FITTING_IOU, _MISFITTING_IOU = 0.72, 0.5  # a sound label's, and one that is surely redrawn
_FAINT_SCORE = 0.15  # from which a detection shows that something is there
_ERROR_RATE = 0.05  # of labels on nothing, which is weighed against the model's own misses
_SIMILAR_LABELS = 20  # of a class and nearest in size, which tell how often it misses such


@dataclass(frozen=True)
class LabelError:
    kind: Kind
    suspicion: float  # from 0 to 1; it ranks them, and is no probability
    image: str
    box: tuple[float, ...]  # the label's, or the detection's if that is missing
    name: str  # its class
    detected_box: tuple[float, ...] | None = None
    detected_name: str | None = None


def label_errors(db: RoiDB, results: Sequence[Detections]) -> list[LabelError]:
    """The likely errors, worst first, with at most one for each label and each detection."""
    unseen = _suspicion_of_nothing(db, results)
    errors = [
        error
        for row, found in enumerate(results)
        for error in _image_errors(db, row, found, unseen[db.offsets[row] : db.offsets[row + 1]])
    ]
    return sorted(errors, key=lambda error: -error.suspicion)


def _image_errors(
    db: RoiDB, row: int, found: Detections, unseen: np.ndarray
) -> Iterator[LabelError]:
    objects, corners = db.objects_of(row), found.boxes.astype(np.float64)
    iou, is_same = boxes.iou(objects.boxes, corners), objects.labels[:, None] == found.labels
    covers, is_inside = (
        boxes.coverage(objects.boxes, corners),
        boxes.coverage(corners, objects.boxes).T,
    )
    fit = np.interp(iou, [_MISFITTING_IOU, _FITTING_IOU], [0, 1])

    # (G, D) suspicions. A detection that suits one label says nothing against another.
    support = (fit * is_same * found.scores).max(axis=1, initial=0)[:, None]
    is_free = 1 - (fit * is_same).max(axis=0, initial=0)
    on_place = ((iou > 0.5) * is_same * found.scores).max(axis=1, initial=0)[:, None]
    wrong_class = (iou > 0.5) * ~is_same * (found.scores - on_place).clip(min=0) * is_free
    is_nested = (iou > 0.15) & ((np.maximum(covers, is_inside) > 0.7) | (iou > 0.3))
    wrong_box = is_nested * is_same * (found.scores - support).clip(min=0) * is_free

    def error(kind: Kind, suspicion: float, label: int | None, index: int | None) -> LabelError:
        sides = []  # the label's box and class, then the detection's
        if label is not None:
            sides.append((_rounded(objects.boxes[label]), db.classes[objects.labels[label]]))
        if index is not None:
            sides.append((_rounded(corners[index]), db.classes[found.labels[index]]))
        detected = (None, None) if index is None else sides[-1]
        return LabelError(kind, round(float(suspicion), 4), db.paths[row], *sides[0], *detected)

    suspicions = np.maximum(wrong_class, wrong_box) * ~objects.ignored[:, None]
    is_open = ~objects.ignored
    while suspicions.max(initial=0) >= MIN_SUSPICION:
        label, index = map(int, np.unravel_index(suspicions.argmax(), suspicions.shape))
        is_tight = boxes.area(objects.boxes[label]) < boxes.area(corners[index])
        kind: Kind = "tight box" if is_tight else "loose box"
        yield error(
            kind if is_same[label, index] else "wrong class", suspicions.max(), label, index
        )
        suspicions[label], suspicions[:, index], is_open[label] = 0, 0, False
    for label in np.flatnonzero(is_open & (unseen >= MIN_SUSPICION)).tolist():
        yield error("box on nothing", unseen[label], label, None)

    is_labelled = is_nested | (iou > 0.3) | (covers > 0.7) & (is_same | objects.ignored[:, None])
    candidates = np.flatnonzero(~is_labelled.any(axis=0) & (found.scores >= MIN_SUSPICION**0.25))
    repeats = np.triu(boxes.iou(corners[candidates], corners[candidates]) > 0.3, k=1).any(axis=0)
    for index in candidates[~repeats].tolist():
        yield error("missing box", found.scores[index] ** 4, None, index)


def _suspicion_of_nothing(db: RoiDB, results: Sequence[Detections]) -> np.ndarray:
    """(M,) each label's suspicion of being on nothing: high if it is missed, unlike its peers."""
    strongest = []
    for row, found in enumerate(results):
        iou = boxes.iou(db.objects_of(row).boxes, found.boxes.astype(np.float64))
        strongest.append(((iou > 0.3) * found.scores).max(axis=1, initial=0))
    unseen = (1 - np.concatenate(strongest) / _FAINT_SCORE).clip(min=0)
    order = np.lexsort([boxes.area(db.objects.boxes), db.objects.labels])
    suspicions = np.zeros(len(order))
    for rows in np.split(order, np.flatnonzero(np.diff(db.objects.labels[order])) + 1):
        places, sums = np.arange(len(rows)), np.append(0, unseen[rows].cumsum())
        low, high = (places - _SIMILAR_LABELS).clip(min=0), (places + _SIMILAR_LABELS + 1)
        high = high.clip(max=len(rows))
        miss_rate = (sums[high] - sums[low] - unseen[rows] + 0.5) / (high - low)
        suspicions[rows] = (
            unseen[rows] * 2 * _ERROR_RATE / (_ERROR_RATE + miss_rate.clip(min=_ERROR_RATE))
        )
    return suspicions


def _rounded(box: np.ndarray) -> tuple[float, ...]:
    return tuple(box.round(1).tolist())
