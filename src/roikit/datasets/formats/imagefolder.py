"""Hugging Face's imagefolder: metadata.jsonl, with a line of JSON for each image."""

import json
import re
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, ImageAnnotation, Label
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import base, box_format, class_lists, sources
from roikit.datasets.formats.base import Layout
from roikit.datasets.formats.json_files import JsonObject, as_object, as_objects
from roikit.errors import DataError, Problem
from roikit.utils import limits
from roikit.utils.files import read_text

TITLE = "Hugging Face imagefolder"

_BOX_KEYS = ("bbox", "bboxes", "boxes")
CLASS_KEYS = ("category_name", "category", "categories", "label", "labels", "category_id")


def find(location: DatasetLocation) -> Layout:
    """The metadata files that hold boxes; empty if there are none."""
    files = [file for group in location.label_files(".jsonl").values() for file in group]
    files = sources.with_similar_names(filter(_looks_like_metadata, files), files)
    parsed = sources.parse_files(files, _parse_file)
    box_format.settle(parsed, "usually xywh", location.box_format)
    class_lists.name_numbered_classes(parsed, location)
    return sources.file_layout(parsed, location)


def _looks_like_metadata(file: Path) -> bool:
    keys = sniffing.json_keys(file)
    return "file_name" in keys and not keys.isdisjoint(("objects", *_BOX_KEYS))


def _parse_file(file: Path) -> AnnotationSet:
    parsed = AnnotationSet()
    # Not splitlines, which also breaks at characters that a JSON string may hold.
    lines = re.split(r"\r\n?|\n", read_text(file, limits.JSON_FILE_BYTES))
    for count, line in enumerate(lines, 1):
        try:
            if line.strip():
                parsed.annotations.append(_parse_image(file, as_object(json.loads(line), "it")))
        except RecursionError:
            raise DataError.of("too-large", file, "the JSON is nested too deeply") from None
        except ValueError as error:
            cause = "it does not parse" if isinstance(error, json.JSONDecodeError) else error
            message = f"line {count} must be one image's JSON: {cause}"
            parsed.errors.append(Problem("bad-json", str(file), message))
    return parsed


def _parse_image(file: Path, record: JsonObject) -> ImageAnnotation:
    name = base.parse_name(record.get("file_name"), "file_name")
    annotation = base.shared_file_annotation(file, name)
    annotation.size = base.parse_size(record.get("width"), record.get("height"))
    try:
        annotation.labels = labels_of(record)
    except ValueError as error:
        annotation.add_error("bad-label", str(error))
    return annotation


def labels_of(record: JsonObject) -> list[Label]:
    """One image's labels, with each box's four numbers as they are written."""
    return list(map(_parse_label, _objects(record)))


def _objects(record: JsonObject) -> list[JsonObject]:
    """A record for each object, whether the file has those or a list for each field."""
    objects = record.get("objects", record) or []
    if not isinstance(objects, dict):
        return as_objects(objects, "objects")
    boxes, classes = _first_of(objects, _BOX_KEYS), _first_of(objects, CLASS_KEYS)
    if not isinstance(boxes, list) or not isinstance(classes, list) or len(boxes) != len(classes):
        raise ValueError("objects must have the lists bbox and category, of one length")
    crowd = objects.get("iscrowd") or [0] * len(boxes)
    if not isinstance(crowd, list) or len(crowd) != len(boxes):
        raise ValueError("iscrowd must be a list as long as bbox")
    rows = zip(boxes, classes, crowd, strict=True)
    return [{"bbox": box, "category": name, "iscrowd": flag} for box, name, flag in rows]


def _parse_label(item: JsonObject) -> Label:
    name = base.parse_name(_first_of(item, CLASS_KEYS), "category")
    values = base.parse_four_numbers(_first_of(item, _BOX_KEYS), "bbox")
    return Label(name, values, crowd=base.parse_flag(item.get("iscrowd"), "iscrowd"))


def _first_of(record: JsonObject, keys: tuple[str, ...]) -> object:
    return next((record[key] for key in keys if key in record), None)
