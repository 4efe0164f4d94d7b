"""CreateML JSON: a list of images, with boxes as centre, width and height in pixels."""

from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, ImageAnnotation, Label
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.sniffing import JSON_LIST
from roikit.datasets.formats import base, shapes, sources
from roikit.datasets.formats.base import Layout
from roikit.datasets.formats.json_files import JsonObject, as_object, as_objects, read_json
from roikit.errors import DataError

TITLE = "CreateML"

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename")
_OBJECT_KEYS = ("annotations", "annotation")


def find(location: DatasetLocation) -> Layout:
    """The CreateML files; empty if there are none."""
    known = {file for file, keys in location.json_keys.items() if _looks_like_createml(keys)}
    # labelImg writes a file for each image. A damaged one counts, so that it is reported.
    folders = {file.parent for file in known if location.is_named_after_image(file)}
    known.update(sources.with_similar_names(known, location.json_keys))
    files = [
        file
        for file in location.json_keys
        if file in known
        or file.name.lower().endswith(".createml.json")
        or (file.parent in folders and location.is_named_after_image(file))
    ]
    return sources.file_layout(sources.parse_files(files, _parse_file), location)


def _looks_like_createml(keys: frozenset[str]) -> bool:
    if JSON_LIST not in keys or keys.isdisjoint(_IMAGE_KEYS) or keys.isdisjoint(_OBJECT_KEYS):
        return False
    return "coordinates" in keys or keys <= {JSON_LIST, "verified", *_IMAGE_KEYS, *_OBJECT_KEYS}


def _parse_file(file: Path) -> AnnotationSet:
    try:
        records = as_objects(read_json(file), "the file")
        return AnnotationSet([_parse_image(file, *item) for item in enumerate(records, 1)])
    except ValueError as error:
        raise DataError.of("bad-json", file, f"not CreateML annotations: {error}") from None


def _parse_image(file: Path, number: int, record: JsonObject) -> ImageAnnotation:
    name = next((record[key] for key in _IMAGE_KEYS if key in record), None)
    objects = next((record[key] or [] for key in _OBJECT_KEYS if key in record), None)
    annotation = base.shared_file_annotation(file, base.parse_name(name, f"entry {number}'s image"))
    for count, item in enumerate(as_objects(objects, f"entry {number}'s annotations"), 1):
        try:
            box = as_object(item.get("coordinates"), "coordinates")
            values = [base.parse_number(box.get(key), key) for key in ("x", "y", "width", "height")]
            class_name = base.parse_name(item.get("label"), "label")
            annotation.labels.append(Label(class_name, shapes.to_corners(values, "cxcywh")))
        except ValueError as error:
            annotation.add_error("bad-label", f"annotation {count}: {error}")
    return annotation
