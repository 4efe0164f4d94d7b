"""COCO JSON: one file for many images, with boxes as corner, width and height."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import split_from_path
from roikit.datasets.formats import base, coco_results, prelabel_marks, shapes
from roikit.datasets.formats.base import LabelSource, Layout, Prelabels, id_key
from roikit.datasets.formats.destination import Destination, shared_file_writer
from roikit.datasets.formats.json_files import JsonObject, read_json
from roikit.datasets.formats.sources import with_split_lists
from roikit.errors import DataError, Problem
from roikit.roidb import RoiDB
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import read_bytes
from roikit.utils.outputs import write_text

TITLE = "COCO"
IMAGE_FOLDER = "images/{split}"

_USUAL_NAME = re.compile(r"instances.*|.*\.coco", re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
# These mark LabelMe, Label Studio and CreateML, which may have "annotations" too.
_FOREIGN_KEYS = {
    "shapes",
    "imageData",
    "result",
    "predictions",
    "lead_time",
    "original_width",
    "coordinates",
}
_SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def find(location: DatasetLocation) -> Layout:
    """The COCO instance files; empty if there are none."""
    files = [
        file for file, keys in location.json_keys.items() if _looks_like_coco(file, keys, location)
    ]
    if location.file is None:
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    sources = []
    for file in files:
        split = split_from_path(file.with_suffix(""), location.label_root)
        sources.append(LabelSource(file, split, partial(_read_file, file, split, location)))
    return with_split_lists(sources, location)


def _looks_like_coco(file: Path, keys: frozenset[str], location: DatasetLocation) -> bool:
    has_coco_keys = sniffing.JSON_LIST not in keys and keys & {"file_name", "bbox", "categories"}
    if keys & _FOREIGN_KEYS and not has_coco_keys:
        return False
    if location.file is not None or _USUAL_NAME.fullmatch(file.stem):
        return True  # so that a fault in it is reported
    head = sniffing.head(file).encode()
    sections = set(_SECTION.findall(head)) if head.find(b"{") < head.find(b"[") else set()
    if sections == {b"categories"}:  # a long list of them, or all that Label Studio's notes hold
        whole = read_bytes(file, limits.JSON_FILE_BYTES).replace(b"\0", b"")
        return len(set(_SECTION.findall(whole))) > 1
    return bool(sections)


def _read_file(file: Path, split: str | None, location: DatasetLocation) -> AnnotationSet:
    document = read_json(file)
    try:
        images, categories = _section(document, "images"), _section(document, "categories")
        records = _section(document, "annotations") if "annotations" in document else []
        by_image_id, names = _parse_images(images, file), _parse_categories(categories)
    except ValueError as error:
        raise DataError.of("bad-json", file, f"not COCO annotations: {error}") from None

    parsed = AnnotationSet(list(by_image_id.values()))
    for count, record in enumerate(track(records, "Reading labels"), 1):
        annotation = by_image_id.get(id_key(record.get("image_id")))
        if annotation is None:
            message = f"annotation {count}: no image has the id {record.get('image_id')!r:.40}"
            parsed.errors.append(Problem("missing-image", str(file), message))
            continue
        try:
            annotation.labels.append(_parse_label(record, names))
        except ValueError as error:
            annotation.add_error("bad-label", f"annotation {count}: {error}")
    if marks := {id_key(i["id"]): i[prelabel_marks.KEY] for i in images if prelabel_marks.KEY in i}:
        checksums = _checksums(images, records)
        for key, mark in marks.items():
            by_image_id[key].is_prelabel = mark == checksums[key]
    used = {label.name for annotation in parsed.annotations for label in annotation.labels}
    parsed.category_ids = _category_ids(categories, used)
    location.finder.attach_images(parsed.annotations, file.parent, split)
    return parsed


def _checksums(images: list[JsonObject], records: list[JsonObject]) -> dict[str, str]:
    """The checksum of each image's boxes, by its id."""
    by_id = defaultdict(list)
    for record in records:
        by_id[id_key(record.get("image_id"))].append(
            [record.get("category_id"), record.get("bbox")]
        )
    keys = (id_key(image["id"]) for image in images)
    return {key: prelabel_marks.checksum(by_id[key]) for key in keys}


def _section(document: Any, key: str) -> list[JsonObject]:
    records = document.get(key) if isinstance(document, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(f'there is no "{key}" list of objects')
    return records


def _parse_images(images: list[JsonObject], file: Path) -> dict[str, ImageAnnotation]:
    """An annotation with no labels yet for each image, by its id."""
    by_id: dict[str, ImageAnnotation] = {}
    for count, image in enumerate(images, 1):
        name, image_id = image.get("file_name") or image.get("coco_url"), image.get("id")
        if not isinstance(name, str) or not isinstance(image_id, int | float | str):
            raise ValueError(f"image {count} needs an id and a file_name")
        annotation = ImageAnnotation(file, name.strip(), image["id"], "pixels", shares_file=True)
        annotation.size = base.parse_size(image.get("width"), image.get("height"))
        first = by_id.setdefault(id_key(image_id), annotation)
        if first.name != annotation.name:
            raise ValueError(f"the images {first.name} and {name} share the id {image_id}")
    return by_id


def _parse_categories(categories: list[JsonObject]) -> dict[str, str]:
    """Class names by category id."""
    names: dict[str, str] = {}
    for count, category in enumerate(categories, 1):
        name, key = category.get("name"), category.get("id")
        if not all(isinstance(v, int | float | str) and str(v).strip() for v in (name, key)):
            raise ValueError(f"category {count} needs an id and a name")
        if names.setdefault(id_key(key), str(name)) != str(name):
            raise ValueError(f"the categories {names[id_key(key)]} and {name} share the id {key}")
    return names


def _parse_label(record: JsonObject, names: dict[str, str]) -> Label:
    category_id, area = record.get("category_id"), record.get("area")
    if id_key(category_id) not in names:
        raise ValueError(f"category_id {category_id!r:.40} is not among the declared categories")
    return Label(
        names[id_key(category_id)],
        _parse_box(record),
        difficult=base.parse_flag(record.get("difficult", 0), "difficult"),
        crowd=base.parse_flag(record.get("iscrowd", 0), "iscrowd"),
        area=area if isinstance(area, int | float) and 0 < area < 1e18 else None,
    )


def _parse_box(record: JsonObject) -> Corners:
    """The box. CVAT writes it as it was before its turn, with the angle among the attributes."""
    if not record.get("bbox") and record.get("segmentation"):
        return _around_segmentation(record["segmentation"])
    box = shapes.to_corners(base.parse_four_numbers(record.get("bbox"), "bbox"), "xywh")
    attributes = record.get("attributes")
    has_mask = record.get("segmentation") == {}  # the box is then around the turned shape already
    if has_mask or not isinstance(attributes, dict) or not attributes.get("rotation"):
        return box
    return shapes.around_rotated(box, base.parse_number(attributes["rotation"], "rotation"))


def _around_segmentation(segmentation: Any) -> Corners:
    """The box around polygons of x, y, x, y..., or around a mask's run lengths."""
    if isinstance(segmentation, dict):
        return shapes.around_mask(segmentation.get("counts"), segmentation.get("size"))
    is_nested = isinstance(segmentation, list) and isinstance(segmentation[0], list)
    polygons = segmentation if is_nested else [segmentation]
    if not all(isinstance(polygon, list) for polygon in polygons):
        raise ValueError("it has no bbox, and its segmentation is neither polygons nor a mask")
    points = [polygon[k : k + 2] for polygon in polygons for k in range(0, len(polygon), 2)]
    return shapes.around_points(shapes.parse_points(points))


def _category_ids(categories: list[JsonObject], used: set[str]) -> dict[str, int | str]:
    """Ids by class name, without the unused categories that are only supercategories of others."""
    rows = [(str(c["name"]), c["id"], c.get("supercategory")) for c in categories]
    parents = {str(parent) for name, _, parent in rows if parent != name}
    # Roboflow may give a supercategory and a class one name; the class comes later, and wins.
    return {name: key for name, key, _ in rows if name in used or name not in parents}


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    for split, db in splits.items():
        name = f"instances_{split}.json" if split else "instances.json"
        write_text(out / "annotations" / name, _encode(db))


def labelled(out: Path, paths: Sequence[Path]) -> set[Path]:
    return Destination(out, find).in_shared_files(paths)


def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> base.LabelWriter:
    def encode(rows: list[Prelabels], destination: Destination) -> str:
        paths, _, sizes, objects, _ = zip(*rows, strict=True)
        db = RoiDB.of(classes, [path.as_posix() for path in paths], sizes, objects)
        # Result files name images by id, so the ids go on from those of the other files.
        ids = [one.id for one in destination.annotations if isinstance(one.id, int)]
        first = max(ids, default=0) + 1
        image_ids = tuple(range(first, first + len(db)))
        return _encode(replace(db, image_ids=image_ids, is_prelabel=np.ones(len(db), bool)))

    return shared_file_writer(out, find, "instances.json", encode)


def count_export_losses(db: RoiDB) -> dict[str, int]:
    difficult = db.objects.difficult.sum()
    return {"difficult flags are kept in a field that only roikit reads": difficult}


def _encode(db: RoiDB) -> str:
    image_ids = _integer_ids(db.image_ids)
    category_ids = dict(zip(db.classes, _category_ids_from_1(db), strict=True))
    images: list[JsonObject] = []
    records: list[JsonObject] = []
    for image_id, (path, size, labels, _) in zip(image_ids, base.labelled_images(db), strict=True):
        name, (width, height) = path.as_posix(), size
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        for label in labels:
            x1, y1, x2, y2 = label.corners
            record = {
                "id": len(records) + 1,
                "image_id": image_id,
                "category_id": category_ids[label.name],
                "bbox": [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": label.area,
                "iscrowd": int(label.crowd),
            }
            records.append(record | {"difficult": 1} if label.difficult else record)
    checksums = _checksums(images, records)
    for image in itertools.compress(images, db.is_prelabel):
        image[prelabel_marks.KEY] = checksums[id_key(image["id"])]
    categories = [{"id": key, "name": name} for name, key in category_ids.items()]
    document = {"info": {}, "images": images, "categories": categories, "annotations": records}
    return json.dumps(document)


def _category_ids_from_1(db: RoiDB) -> Sequence[int | str]:
    """The classes' ids, but never 0, which most trainers take for the background."""
    ids = list(map(int, _integer_ids(db.category_ids)))
    shift = max(1 - min(ids, default=1), 0)
    return [key + shift for key in ids]


def _integer_ids(ids: Sequence[int | str]) -> Sequence[int | str]:
    """`ids` if they are distinct integers, or else 1, 2, 3, ..."""
    usable = all(type(key) is int for key in ids) and len(set(ids)) == len(ids)
    return ids if usable else range(1, len(ids) + 1)


def is_results(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_results(path: Path, db: RoiDB) -> Iterator[base.StoredDetection]:
    return coco_results.read(path, db)
