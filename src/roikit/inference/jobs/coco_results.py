"""Writing detections as a COCO results file, with their dataset's image and category ids."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from roikit import boxes
from roikit.errors import DataError, RoikitError
from roikit.inference.jobs.outputs import Input, OutputWriter
from roikit.inference.pipeline import Prediction
from roikit.roidb import RoiDB, class_names
from roikit.utils.console import warn
from roikit.utils.outputs import COCO_RESULTS, write_text


@contextmanager
def coco_writer(
    path: Path, db: RoiDB, classes: Sequence[str], images: Sequence[Input]
) -> Iterator[OutputWriter]:
    """Yield a function that adds an image's detections. The file is written at the end."""
    image_ids = dict(zip(map(os.path.realpath, db.paths), db.image_ids, strict=True))
    for image in images:
        if os.path.realpath(image.name) not in image_ids:
            message = "it has no id in the dataset; give the annotation file as the source"
            raise DataError.of("missing-image", image.name, message)
    labels = class_names.lookup(classes, db.classes)
    if (labels < 0).all():
        raise RoikitError(f"the dataset has none of the model's classes: {', '.join(classes)}")
    if unknown := [name for name, label in zip(classes, labels, strict=True) if label < 0]:
        warn(f"the dataset has no id for {', '.join(unknown)}, which {path} leaves out")
    records: list[dict[str, object]] = []

    def add(image: Input, prediction: Prediction) -> None:
        found = prediction.detections[labels[prediction.detections.labels] >= 0]
        columns = labels[found.labels], boxes.to_xywh(found.boxes).tolist(), found.scores.tolist()
        records.extend(
            {
                "image_id": image_ids[os.path.realpath(image.name)],
                "category_id": db.category_ids[label],
                "bbox": [round(value, 2) for value in box],
                "score": round(score, 5),
            }
            for label, box, score in zip(*columns, strict=True)
        )

    yield add
    write_text(path, json.dumps(records), COCO_RESULTS)
