"""VOC average precision from result files, one class at a time."""

from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from roikit.datasets.annotations import ImageAnnotation
from roikit.datasets.discovery import splits
from roikit.datasets.formats import voc
from roikit.detections import Detections
from roikit.errors import DataError
from roikit.metrics.voc import Curve, match_dataset, object_counts
from roikit.roidb import Objects, RoiDB, class_names
from roikit.utils import limits
from roikit.utils.files import StrPath, fingerprint, read_text

_VOC_TO_EDGES = (1, 1, 0, 0)  # VOC counts pixels from 1


def read_annotation(path: StrPath) -> ImageAnnotation:
    """An XML file's annotation, cached until the file changes. It is shared: do not alter it."""
    return _parse_cached(Path(path), fingerprint(path))[0]


def parse_rec(filename: StrPath) -> list[dict[str, Any]]:
    """An XML file's objects as the originals' dicts, with boxes as written."""
    annotation, extras = _parse_cached(Path(filename), fingerprint(filename))
    return [
        {
            "name": label.name,
            "pose": pose or "Unspecified",
            "truncated": int(truncated == "1"),
            "difficult": int(label.difficult),
            "bbox": [int(value) if value.is_integer() else value for value in label.corners],
        }
        for label, (pose, truncated) in zip(annotation.labels, extras, strict=True)
    ]


def voc_ap(rec: Any, prec: Any, use_07_metric: bool = False) -> float:
    curve = Curve(np.asarray(rec), np.asarray(prec))
    return curve.eleven_point() if use_07_metric else curve.area()


def voc_eval(
    detpath: str,
    annopath: str,
    imagesetfile: StrPath,
    classname: str,
    cachedir: StrPath | None = None,
    ovthresh: float = 0.5,
    use_07_metric: bool = False,
    use_diff: bool = False,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Recall, precision and AP. The two paths are templates; nothing is kept in `cachedir`."""
    ids = list(dict.fromkeys(splits.read_ids(Path(imagesetfile))))
    objects = [_read_objects(annopath.format(name), classname, use_diff) for name in ids]
    db = RoiDB.of([classname], ids, np.zeros((len(ids), 2), np.int64), objects)
    ranking = match_dataset(db, _read_detections(detpath.format(classname), ids))
    recall, precision = Curve.of(ranking, object_counts(db)[0], ovthresh)
    return recall, precision, voc_ap(recall, precision, use_07_metric)


@lru_cache(maxsize=50_000)
def _parse_cached(file: Path, _fingerprint: Hashable) -> tuple[ImageAnnotation, list[list[str]]]:
    """The labels, and each one's pose and truncation, which the core has no use for."""
    annotation = voc.read_file(file)
    if annotation is None:
        raise DataError.of("bad-xml", file, "its root is not <annotation>, so it is not VOC")
    if annotation.errors:
        raise DataError(annotation.errors)
    extras = [
        [voc.text_of(voc.children_by_tag(element).get(tag)) for tag in ("pose", "truncated")]
        for element in voc.object_elements(voc.parse_xml(file))
        for _ in voc.box_elements(element)
    ]
    return annotation, extras


def _read_objects(file: str, classname: str, use_diff: bool) -> Objects:
    key = class_names.key(classname)
    records = [record for record in parse_rec(file) if class_names.key(record["name"]) == key]
    corners = np.reshape([record["bbox"] for record in records], (-1, 4)) - _VOC_TO_EDGES
    difficult = [record["difficult"] and not use_diff for record in records]
    return Objects.of(corners, [0] * len(records), difficult)


def _read_detections(file: str, ids: list[str]) -> list[Detections]:
    rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for number, line in enumerate(read_text(file, limits.JSON_FILE_BYTES).splitlines(), 1):
        try:
            if line.strip():
                name, score, corners = voc.parse_result_line(line)
                rows[name].append((*corners, score))
        except ValueError as error:
            raise DataError.of("bad-results", file, f"line {number}: {error}") from None
    if unknown := rows.keys() - set(ids):
        raise DataError.of("bad-results", file, f"image {min(unknown)} is not in the image set")
    tables = [np.reshape(rows[name], (-1, 5)) for name in ids]
    return [Detections(dets[:, :4], dets[:, 4], np.zeros(len(dets), np.int64)) for dets in tables]
