"""COCO's metrics, computed by pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from roikit import boxes
from roikit.detections import Detections
from roikit.roidb import RoiDB

SUMMARY = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


def score(db: RoiDB, found: Sequence[Detections]) -> tuple[dict[str, float | None], np.ndarray]:
    """The twelve usual figures, None where no object qualifies, and (K,) AP for each class."""
    image_ids = _ranks_of_ids(db)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = _index(db, _objects(db, image_ids))
        scorer = COCOeval(truth, _index(db, _detections(found, image_ids)), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    figures = [float(value) if value >= 0 else None for value in scorer.stats]
    by_class = scorer.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    return dict(zip(SUMMARY, figures, strict=True)), by_class


def _ranks_of_ids(db: RoiDB) -> list[int]:
    """pycocotools breaks ties of score by image id, so our ids must sort as the source's do."""
    order = sorted(
        range(len(db)), key=lambda r: (isinstance(db.image_ids[r], str), db.image_ids[r])
    )
    return list(np.argsort(order).tolist())


def _objects(db: RoiDB, image_ids: list[int]) -> list[dict[str, Any]]:
    objects = db.objects
    # An area outside every range is the one way to have an ordinary object ignored.
    areas = np.where(objects.difficult, -1, objects.areas)
    columns = (
        db.image_of_each_object(),
        objects.labels,
        boxes.to_xywh(objects.boxes),
        areas,
        objects.crowd,
    )
    return [
        {
            "image_id": image_ids[row],
            "category_id": label,
            "bbox": box,
            "area": area,
            "iscrowd": crowd,
        }
        for row, label, box, area, crowd in zip(*(own.tolist() for own in columns), strict=True)
    ]


def _detections(found: Sequence[Detections], image_ids: list[int]) -> list[dict[str, Any]]:
    records = []
    for image_id, own in zip(image_ids, found, strict=True):
        columns = (own.labels, boxes.to_xywh(own.boxes), boxes.area(own.boxes), own.scores)
        records += [
            {"image_id": image_id, "category_id": label, "bbox": box, "area": area, "score": score}
            for label, box, area, score in zip(*(one.tolist() for one in columns), strict=True)
        ]
    return records


def _index(db: RoiDB, records: list[dict[str, Any]]) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": row} for row in range(len(db))],
        "categories": [{"id": label} for label in range(len(db.classes))],
        "annotations": [{"id": count, **record} for count, record in enumerate(records, 1)],
    }
    index.createIndex()
    return index
