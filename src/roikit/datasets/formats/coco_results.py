"""COCO result files, and those of Ultralytics, which numbers images and classes in its own way."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from roikit import boxes
from roikit.datasets.formats import base, detections_json, shapes
from roikit.datasets.formats.base import StoredDetection, id_key
from roikit.datasets.formats.json_files import JsonObject, read_json
from roikit.errors import DataError
from roikit.roidb import RoiDB, class_names
from roikit.utils.console import warn

Finder = Callable[[JsonObject], int]  # the index of a record's image or class, or a `ValueError`

_DATASET_IDS = "the dataset's ids"
_COCO_IDS = [k for k in range(1, 91) if k not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_NUM_COMPARED = 1000  # of the best detections, to judge a numbering by


def read(path: Path, db: RoiDB) -> Iterator[StoredDetection]:
    """The file's detections, with images and classes as indices into `db`."""
    records = read_json(path)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        message = "COCO results are a list of objects with image_id, category_id, bbox and score"
        raise DataError.of("bad-results", path, message)
    if records and "detections" in records[0]:
        yield from detections_json.read(path, records, db)
        return
    find_image, find_class = _readers(path, records, db)
    for count, record in enumerate(records, 1):
        try:
            yield _parse(record, find_image, find_class)
        except ValueError as error:
            raise DataError.of("bad-results", path, f"result {count}: {error}") from None


def _parse(record: JsonObject, find_image: Finder, find_class: Finder) -> StoredDetection:
    label, image_index = find_class(record), find_image(record)
    score = base.parse_number(record.get("score"), "score")
    corners = shapes.to_corners(base.parse_four_numbers(record.get("bbox"), "bbox"), "xywh")
    return StoredDetection(image_index, label, score, corners)


def _readers(path: Path, records: list[JsonObject], db: RoiDB) -> tuple[Finder, Finder]:
    """Functions that give a record's image and class: by the dataset's ids, or by Ultralytics'."""
    image_finders, class_finders = _image_finders(db), _class_finders(db)
    by_id = image_finders[_DATASET_IDS], class_finders[_DATASET_IDS]
    usable_images = _usable(image_finders, records, ("image_id", "file_name"))
    usable_classes = _usable(class_finders, records, ("category_id",))
    readings = [(images, classes) for images in usable_images for classes in usable_classes]
    if not readings:  # the first record at fault is reported
        return next(iter(usable_images.values()), by_id[0]), by_id[1]
    if readings == [(_DATASET_IDS, _DATASET_IDS)]:
        return by_id

    best_records = sorted(records, key=_score_of, reverse=True)[:_NUM_COMPARED]
    hits = {
        (images, classes): _count_hits(
            best_records, usable_images[images], usable_classes[classes], db
        )
        for images, classes in readings
    }
    best, *others = sorted(readings, key=lambda reading: -hits[reading])
    is_clear = all(hits[best] > 2 * hits[other] for other in others)
    if best == (_DATASET_IDS, _DATASET_IDS) and is_clear:
        return by_id
    numbering = "images by {}, and classes by {}".format(*best)
    is_ultralytics = path.name.endswith("predictions.json") or "file_name" in records[0]
    if not is_ultralytics:
        # A poor model's results must not be renumbered until they score well.
        if is_clear and best[1] != _DATASET_IDS and hits[best]:
            advice = "if Ultralytics wrote it, call it predictions.json, and it is read so"
            warn(f"{path} seems to number {numbering}; {advice}")
        return usable_images[best[0] if is_clear else readings[0][0]], by_id[1]
    if is_clear:
        warn(f"{path} is read as Ultralytics' results, with {numbering}")
        return usable_images[best[0]], usable_classes[best[1]]
    if (_DATASET_IDS, _DATASET_IDS) in hits:
        warn(f"{path} is read by {_DATASET_IDS}; if Ultralytics wrote it, those may be wrong")
        return by_id
    advice = "write each result's file_name, and its class name as category_id"
    raise DataError.of("ambiguous", path, f"its images or classes fit several numberings; {advice}")


def _image_finders(db: RoiDB) -> dict[str, Finder]:
    lookup = base.ImageLookup(db)
    by_stem: dict[str, list[int]] = {}
    for index, image in enumerate(db.paths):
        stem = Path(image).stem
        by_stem.setdefault(str(int(stem)) if stem.isdecimal() else stem, []).append(index)

    def by_name(record: JsonObject) -> int:
        if "file_name" in record:
            return lookup.index(record["file_name"])
        (index,) = by_stem.get(id_key(record.get("image_id")), [])  # else a ValueError
        return index

    return {_DATASET_IDS: lambda record: lookup.index(record.get("image_id")), "file name": by_name}


def _class_finders(db: RoiDB) -> dict[str, Finder]:
    count = len(db.classes)
    numberings: dict[str, Sequence[object]] = {
        _DATASET_IDS: db.category_ids,
        "their order from 1": range(1, count + 1),
        "their order from 0": range(count),
        "COCO's 91 ids": _COCO_IDS if count == len(_COCO_IDS) else [],
    }
    return {name: _class_finder(ids, db.classes) for name, ids in numberings.items()}


def _class_finder(ids: Sequence[object], classes: Sequence[str]) -> Finder:
    labels = {class_names.key(name): label for label, name in enumerate(classes)}
    labels |= {name: label for label, name in enumerate(classes)}  # K and k may be two classes
    labels |= {id_key(key): label for label, key in enumerate(ids)}

    def find(record: JsonObject) -> int:
        category = id_key(record.get("category_id"))
        label = labels.get(category, labels.get(class_names.key(category)))
        if label is None:
            raise ValueError(f"category_id {category:.40} is no id or name of a class here")
        return label

    return find


def _usable(
    finders: dict[str, Finder], records: list[JsonObject], keys: tuple[str, ...]
) -> dict[str, Finder]:
    """The finders that resolve every record. Of those with equal results, the first is kept."""
    distinct = {tuple(str(record.get(key)) for key in keys): record for record in records}
    names: dict[tuple[int, ...], str] = {}
    for name, find in finders.items():
        try:
            names.setdefault(tuple(map(find, distinct.values())), name)
        except ValueError:
            continue
    return {name: finders[name] for name in names.values()}


def _score_of(record: JsonObject) -> float:
    return record["score"] if isinstance(record.get("score"), int | float) else 0


def _count_hits(
    records: list[JsonObject], find_image: Finder, find_class: Finder, db: RoiDB
) -> int:
    """The number of detections that lie on an object of their class."""
    hits = 0
    for record in records:
        try:
            detection = _parse(record, find_image, find_class)
        except ValueError:  # reported when it is read
            continue
        objects = db.objects_of(detection.image_index)
        same_class = objects.boxes[objects.labels == detection.label]
        hits += bool((boxes.iou(np.array([detection.corners]), same_class) >= 0.5).any())
    return hits
