"""Detections that some tool stored: a COCO result file, or VOC's text file for each class."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roikit.datasets.annotations import Corners, number
from roikit.datasets.discovery.finder import PathIndex
from roikit.datasets.discovery.location import existing
from roikit.datasets.discovery.tree import Tree
from roikit.datasets.formats import coco
from roikit.detections import Detections
from roikit.errors import DataError
from roikit.roidb import RoiDB, class_names
from roikit.utils import limits
from roikit.utils.files import StrPath, read_text


class Result(NamedTuple):
    row: int
    label: int
    score: float
    corners: Corners


def read_results(path: StrPath, db: RoiDB) -> list[Detections]:
    """One entry for each image of `db`. `path` is a JSON file, a VOC file or a folder of those."""
    source = existing(path)
    is_json = source.suffix.lower() == ".json"
    by_image = defaultdict(list)
    for result in _coco_results(source, db) if is_json else _voc_results(source, db):
        by_image[result.row].append(result)
    return [_detections(by_image[row]) for row in range(len(db))]


class _Images:
    """Results name an image by the dataset's id for it, or by its file."""

    def __init__(self, db: RoiDB) -> None:
        self._rows = defaultdict(list)
        for row, image_id in enumerate(db.image_ids):
            self._rows[coco.id_key(image_id)].append(row)
        self._index = PathIndex([Path(path) for path in db.paths])

    def row(self, name: object) -> int:
        rows = self._rows.get(coco.id_key(name)) or self._index.best(str(name))
        if len(rows) != 1:
            fault = "is the id of several images" if rows else "is not among the images scored"
            raise ValueError(f"image {name!r:.80} {fault}; is --split right?")
        return rows[0]


def _coco_results(file: Path, db: RoiDB) -> Iterator[Result]:
    records = coco.read_json(file)
    if not isinstance(records, list) or not all(isinstance(own, dict) for own in records):
        message = "COCO results are a list of objects with image_id, category_id, bbox and score"
        raise DataError.of("bad-results", file, message)
    images = _Images(db)
    labels = {coco.id_key(key): label for label, key in enumerate(db.category_ids)}
    labels = {class_names.key(name): label for label, name in enumerate(db.classes)} | labels
    for count, record in enumerate(records, 1):
        try:
            category = coco.id_key(record.get("category_id"))
            label = labels.get(category, labels.get(class_names.key(category)))
            if label is None:
                raise ValueError(f"category_id {category:.40} is no id or name of a class here")
            row, score = images.row(record.get("image_id")), number(record.get("score"), "score")
            yield Result(row, label, score, coco.corners(record.get("bbox")))
        except ValueError as error:
            raise DataError.of("bad-results", file, f"result {count}: {error}") from None


def _voc_results(source: Path, db: RoiDB) -> Iterator[Result]:
    files = Tree().files(source, ".txt") if source.is_dir() else [source]
    file_of: dict[int, Path] = {}
    for file in files:
        label = _class_of(file, db)
        if label is not None and file_of.setdefault(label, file) != file:
            message = f"{file_of[label].name} also holds results for {db.classes[label]}"
            raise DataError.of("ambiguous", file, message)
    if not file_of:
        message = "found no model, and no results named like comp4_det_test_<class>.txt"
        raise DataError.of("bad-results", source, message)

    images = _Images(db)
    for label, file in file_of.items():
        for count, line in enumerate(read_text(file, limits.JSON_FILE_BYTES).splitlines(), 1):
            try:
                if line.strip():
                    name, score, corners = voc_result_line(line)
                    yield Result(images.row(name), label, score, corners)
            except ValueError as error:
                raise DataError.of("bad-results", file, f"line {count}: {error}") from None


def voc_result_line(line: str) -> tuple[str, float, Corners]:
    name, *values = line.strip().rsplit(maxsplit=5)
    if len(values) != 5:
        raise ValueError("expected image, score, xmin, ymin, xmax and ymax")
    score, x1, y1, x2, y2 = (number(value, "a value") for value in values)
    return name, score, (x1 - 1, y1 - 1, x2, y2)


def _class_of(file: Path, db: RoiDB) -> int | None:
    """The class whose name ends the file's name; the longest, as "hat" also ends "hard_hat"."""
    stem = "_" + class_names.key(file.stem)
    fitting = [k for k, name in enumerate(db.classes) if stem.endswith("_" + class_names.key(name))]
    return max(fitting, key=lambda label: len(db.classes[label]), default=None)


def _detections(results: list[Result]) -> Detections:
    results = sorted(results, key=lambda result: -result.score)
    return Detections(
        boxes=np.array([result.corners for result in results], np.float64).reshape(-1, 4),
        scores=np.array([result.score for result in results], np.float64),
        labels=np.array([result.label for result in results], np.int64),
    )
