"""LabelMe and X-AnyLabeling: a JSON file for each image, with shapes as points in pixels."""

import base64
import binascii
import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

from roikit import images
from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import base, prelabel_marks, shapes, sources
from roikit.datasets.formats.base import LabelledImage, LabelSource, Layout
from roikit.datasets.formats.destination import Destination, per_image_writer
from roikit.datasets.formats.json_files import JsonObject, as_object, as_objects, read_json
from roikit.errors import DataError
from roikit.roidb import RoiDB
from roikit.utils import cache

TITLE = "LabelMe"
IMAGE_FOLDER = "{split}"

_KEYS = {"shapes", "imagePath", "imageData"}
_VERSION = "5.0.1"  # of LabelMe, whose files ours are like


def find(location: DatasetLocation) -> Layout:
    """The folders of LabelMe files; empty if there are none."""
    folders = {}
    for folder, files in location.label_files(".json").items():
        if known := {file for file in files if location.json_keys[file] & _KEYS}:
            # A damaged file counts if an image has its name, so that it is reported.
            folders[folder] = [f for f in files if f in known or location.is_named_after_image(f)]
    layout = sources.folder_layout(folders, partial(_read_file, location), location)
    completed = [
        replace(source, read=partial(_with_embedded_images, source, location))
        for source in layout.sources
    ]
    return layout._replace(sources=completed)


def _with_embedded_images(source: LabelSource, location: DatasetLocation) -> AnnotationSet:
    """The source's annotations. If the dataset lacks an image, its label file supplies it."""
    parsed = source.read()
    for annotation in parsed.annotations:
        if annotation.image is None and not annotation.errors:
            try:
                annotation.image = _embedded_or_linked_image(annotation.source, location)
            except binascii.Error:
                annotation.add_error("bad-json", "its imageData is damaged")
    return parsed


def _embedded_or_linked_image(file: Path, location: DatasetLocation) -> Path | None:
    """The image that a label file holds, or else the one that it points to, wherever that lies."""
    document = read_json(file)
    written = PureWindowsPath(str(document.get("imagePath") or ""))
    if encoded := document.get("imageData"):
        name = file.stem + (written.suffix if written.suffix.lower() in images.SUFFIXES else ".png")
        image = cache.keep_file(name, base64.b64decode(str(encoded)))
    else:
        image = Path(os.path.normpath(file.parent / written.as_posix()))
    # Listing the folder makes the dataset's cache depend on the image.
    return image if image in location.tree.images([image.parent]) else None


def _read_file(location: DatasetLocation, file: Path) -> ImageAnnotation:
    annotation = ImageAnnotation(file, file.stem, file.stem, "pixels")
    try:
        document = as_object(read_json(file), "the file")
        records = as_objects(document.get("shapes"), "shapes")
    except DataError as error:
        annotation.errors += error.problems
    except ValueError as error:
        annotation.add_error("bad-json", f"not LabelMe annotations: {error}")
    else:
        annotation.name = _image_name(file, str(document.get("imagePath") or ""), location)
        annotation.size = base.parse_size(document.get("imageWidth"), document.get("imageHeight"))
        if prelabel_marks.KEY in document:
            annotation.is_prelabel = document[prelabel_marks.KEY] == _checksum(records)
        _add_shapes(annotation, records)
    return annotation


def _image_name(file: Path, image_path: str, location: DatasetLocation) -> str:
    """The image with the file's own stem, else `image_path`, which renaming leaves stale."""
    written = PureWindowsPath(image_path)
    if written.stem != file.stem and location.is_named_after_image(file):
        return file.stem
    if len(written.parts) > 1:
        candidates = location.finder.candidates(written.name)
        target = Path(os.path.normpath(file.parent / written.as_posix()))
        if target in candidates and all(path.parent != file.parent for path in candidates):
            return str(target)
    return written.name or file.stem


def _add_shapes(annotation: ImageAnnotation, records: list[JsonObject]) -> None:
    # Polygons with one label and group_id are the visible parts of one object.
    objects: dict[object, list[Label]] = defaultdict(list)
    for count, record in enumerate(records, 1):
        kind, group = record.get("shape_type") or "polygon", record.get("group_id")
        if kind in ("point", "points"):
            annotation.skip_shape(f"shape {count}", "a point")
            continue
        try:
            label = _parse_shape(record, kind)
        except ValueError as error:
            annotation.add_error("bad-label", f"shape {count}: {error}")
            continue
        is_part = kind == "polygon" and group is not None
        objects[(label.name, str(group)) if is_part else count].append(label)
    annotation.labels = list(map(shapes.joined, objects.values()))


def _parse_shape(record: JsonObject, kind: str) -> Label:
    flags = record["flags"] if isinstance(record.get("flags"), dict) else {}
    return Label(
        base.parse_name(record.get("label"), "label"),
        _parse_corners(record, kind),
        difficult=base.parse_flag(record.get("difficult") or flags.get("difficult"), "difficult"),
        crowd=base.parse_flag(flags.get("iscrowd"), "iscrowd"),
    )


def _parse_corners(record: JsonObject, kind: str) -> Corners:
    points = shapes.parse_points(record.get("points"))
    if kind != "circle":
        return shapes.around_points(points)
    if len(points) != 2:
        raise ValueError("a circle must have two points, its centre and one on its rim")
    radius = math.dist(*points)
    return shapes.around_ellipse(points[0], radius, radius)


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    for split, db in splits.items():
        for image in base.labelled_images(db):
            (out / split / f"{image.path.stem}.json").write_text(_encode(image), "utf-8")


def labelled(out: Path, paths: Sequence[Path]) -> set[Path]:
    return Destination(out, find).with_per_image_file(paths, ".json")


def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> base.LabelWriter:
    return per_image_writer(Destination(out, find), classes, paths, ".json", _encode)


def count_export_losses(db: RoiDB) -> dict[str, int]:
    return base.count_undeclared_class_losses(db) | {
        "mask areas are left out": base.count_mask_areas(db.objects)
    }


def _encode(image: LabelledImage) -> str:
    records: list[JsonObject] = []
    for label in image.labels:
        x1, y1, x2, y2 = (round(value, 4) for value in label.corners)
        flags = {"difficult": label.difficult, "iscrowd": label.crowd}
        records.append(
            {
                "label": label.name,
                "points": [[x1, y1], [x2, y2]],
                "group_id": None,
                "shape_type": "rectangle",
                "flags": {name: True for name, is_set in flags.items() if is_set},
            }
        )
    document: JsonObject = {
        "version": _VERSION,
        "flags": {},
        "shapes": records,
        "imagePath": image.path.as_posix(),
        "imageData": None,
        "imageHeight": image.size[1],
        "imageWidth": image.size[0],
    }
    if image.is_prelabel:
        document[prelabel_marks.KEY] = _checksum(records)
    return json.dumps(document, indent=2)


def _checksum(records: list[JsonObject]) -> str:
    return prelabel_marks.checksum([(one.get("label"), one.get("points")) for one in records])
