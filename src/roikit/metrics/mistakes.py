"""A detector's errors by kind, and which classes it takes for which."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.detections import Detections
from roikit.metrics import voc
from roikit.roidb import RoiDB

NOTHING = -1  # in place of a label

KINDS = {
    "wrong class": "on an object, but named as another class",
    "poor box": "of the right class, but with an IoU from 0.1 to 0.5",
    "duplicate": "on an object that was already found",
    "background": "on nothing that has a label",
    "missed": "an object that no detection comes near",
}
_ON_IT, _DUPLICATE, _NEAR = 0.5, 0.3, 0.1


class Outcome(NamedTuple):
    """One detection, or one object that none accounts for."""

    kind: str  # "right", or one of KINDS
    row: int
    box: np.ndarray  # (4,)
    score: float  # 0 for a missed object
    said: int  # the detection's label
    truly: int  # the label of the object that it accounts for


def outcomes(db: RoiDB, found: Sequence[Detections], min_score: float) -> list[Outcome]:
    return [
        outcome
        for row, own in enumerate(found)
        for outcome in _of_image(db, row, own[own.scores >= min_score])
    ]


def confusion(every: Sequence[Outcome], classes: int) -> np.ndarray:
    """(K + 1, K + 1) counts, true class by detected class. The last of each is nothing."""
    counts = np.zeros((classes + 1, classes + 1), np.int64)
    for own in every:
        if own.kind == "poor box":  # a false detection, and its object is not found either
            counts[NOTHING, own.said] += 1
            counts[own.truly, NOTHING] += own.truly != NOTHING
        else:
            counts[own.truly, own.said] += 1
    return counts


def _of_image(db: RoiDB, row: int, found: Detections) -> Iterator[Outcome]:
    objects, ranking = db.objects_of(row), voc.match_image(db, row, found)
    true, false = ranking.outcomes()
    unfound = ~objects.ignored
    unfound[ranking.objects[true] - db.offsets[row]] = False
    unexplained = unfound.copy()
    each = zip(found.boxes, found.scores.tolist(), found.labels.tolist(), strict=True)
    for place, (box, score, label) in enumerate(each):
        if true[place]:
            yield Outcome("right", row, box, score, label, label)
        elif false[place]:
            iou = boxes.iou(box[None], objects.boxes)[0]
            kind, meant = _kind(iou, objects.labels == label, unfound)
            truly = NOTHING
            if meant is not None and unexplained[meant]:
                truly, unexplained[meant] = objects.labels[meant], False
            yield Outcome(kind, row, box, score, label, truly)
    for box, label in zip(objects.boxes[unexplained], objects.labels[unexplained], strict=True):
        yield Outcome("missed", row, box, 0.0, NOTHING, label)


def _kind(iou: np.ndarray, same_class: np.ndarray, unfound: np.ndarray) -> tuple[str, int | None]:
    """Of a false detection, from its (G,) IoU with each object; and the object that it is about."""
    tests = (
        ("duplicate", same_class, _ON_IT),
        ("wrong class", ~same_class, _ON_IT),
        ("poor box", same_class & unfound, _NEAR),
        ("duplicate", same_class, _DUPLICATE),
    )
    for kind, among, least in tests:
        if (iou[among] > least).any():
            return kind, int(np.argmax(iou * among))
    return "background", None
