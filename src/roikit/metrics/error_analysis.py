"""A detector's errors by kind, and its confusion matrix."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.detections import Detections
from roikit.metrics import voc
from roikit.roidb import RoiDB

BACKGROUND = -1  # the label where there is no detection, or no object

ERROR_KINDS = {
    "wrong class": "on an object, but named as another class",
    "poor box": "of the right class, but with an IoU from 0.1 to 0.5",
    "duplicate": "on an object that was already found",
    "background": "on nothing that has a label",
    "missed": "an object that no detection comes near",
}


class Outcome(NamedTuple):
    """One detection, or one missed object."""

    kind: str  # "correct", or one of ERROR_KINDS
    row: int  # of the image
    box: np.ndarray  # (4,)
    score: float  # 0 for a missed object
    predicted_label: int
    true_label: int  # of the object that the detection accounts for


def outcomes(db: RoiDB, results: Sequence[Detections], min_score: float) -> Iterator[Outcome]:
    """The outcome of each detection that reaches `min_score`, and of each missed object."""
    for row, detections in enumerate(results):
        yield from _image_outcomes(db, row, detections[detections.scores >= min_score])


def confusion_matrix(outcomes: Sequence[Outcome], num_classes: int) -> np.ndarray:
    """(K + 1, K + 1) counts, true class by predicted class. The background comes last."""
    counts = np.zeros((num_classes + 1, num_classes + 1), np.int64)
    for outcome in outcomes:
        if outcome.kind == "poor box":  # both a false positive and a false negative
            counts[BACKGROUND, outcome.predicted_label] += 1
            counts[outcome.true_label, BACKGROUND] += outcome.true_label != BACKGROUND
        else:
            counts[outcome.true_label, outcome.predicted_label] += 1
    return counts


def _image_outcomes(db: RoiDB, row: int, detections: Detections) -> Iterator[Outcome]:
    objects, matches = db.objects_of(row), voc.match_image(db, row, detections)
    true_positive, false_positive = matches.true_and_false_positives()
    undetected = ~objects.ignored
    undetected[matches.objects[true_positive] - db.offsets[row]] = False
    missed = undetected.copy()  # less, below, those that a false positive accounts for
    for index, box in enumerate(detections.boxes):
        score, label = detections.scores[index].item(), detections.labels[index].item()
        if true_positive[index]:
            yield Outcome("correct", row, box, score, label, label)
        elif false_positive[index]:
            iou = boxes.iou(box[None], objects.boxes)[0]
            kind, target = _classify_false_positive(iou, objects.labels == label, undetected)
            true_label = BACKGROUND
            if target is not None and missed[target]:
                true_label, missed[target] = objects.labels[target], False
            yield Outcome(kind, row, box, score, label, true_label)
    for box, label in zip(objects.boxes[missed], objects.labels[missed], strict=True):
        yield Outcome("missed", row, box, 0.0, BACKGROUND, label)


def _classify_false_positive(
    iou: np.ndarray, same_class: np.ndarray, undetected: np.ndarray
) -> tuple[str, int | None]:
    """The kind of error and the index of its object, from (G,) arrays over the image's objects."""
    for kind, candidates, min_iou in (
        ("duplicate", same_class, 0.5),
        ("wrong class", ~same_class, 0.5),
        ("poor box", same_class & undetected, 0.1),
        ("duplicate", same_class, 0.3),
    ):
        if (iou[candidates] > min_iou).any():
            return kind, int(np.argmax(iou * candidates))
    return "background", None
