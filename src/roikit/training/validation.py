"""Scoring a model during its run."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from roikit.inference import Detector
from roikit.metrics import proposal_recall, voc
from roikit.metrics.evaluation import detect
from roikit.roidb import RoiDB
from roikit.runtime.process_group import ProcessGroup
from roikit.viz import drawing

PROPOSALS_SCORED = 100


class Validation(NamedTuple):
    # The last is a mean over ten IoU thresholds. It is the steadier, so it picks the best weights.
    scores: dict[str, float]
    min_score: float | None = None  # the threshold with the best F1

    @property
    def merit(self) -> float:
        return next(reversed(self.scores.values()), 0.0)


def validate(
    detector: Detector, db: RoiDB | None, group: ProcessGroup, going_on: Callable[[], bool]
) -> Validation | None:
    """By AP or, for an RPN alone, by recall. None if some process stopped `going_on` first."""
    if db is None:
        return Validation({})
    detects = "head" in detector.predictor.model.trained

    def work() -> Iterator[Any]:
        own = db[group.shard(len(db))]
        found = (
            detect(detector.predictor, own)
            if detects
            else detector.predictor.propose(own.paths, PROPOSALS_SCORED)
        )
        return itertools.takewhile(lambda _: going_on(), found)

    results = group.all_gather(work())
    if len(results) < len(db):
        return None
    if not detects:
        recalls = list(proposal_recall(db.with_proposals(results)).get("all", {0.5: 0.0}).values())
        return Validation({"recall50": recalls[0], "recall": float(np.mean(recalls))})
    ranking = voc.rank(db, results)
    areas, best = voc.mean_areas(db, ranking), voc.best_threshold(db, ranking)
    scores = {"ap50": float(areas[0]), "ap": float(areas.mean())}
    return Validation(scores, best[0] if best else None)


def sample_sheet(detector: Detector, db: RoiDB, columns: int) -> np.ndarray:
    """(H, W, 3): each image of `db` with its detections."""
    pictures = []
    for record, found in zip(db, detector.predictor.detect_dataset(db), strict=True):
        sure = found[found.scores >= detector.min_score]
        pictures.append(drawing.draw_detections(record.image(), sure, detector.classes))
    return drawing.contact_sheet(pictures, columns)
