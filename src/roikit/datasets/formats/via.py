"""The VGG Image Annotator, versions 1 and 2: one JSON file, with regions in pixels."""

import math
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, Corners, Label
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import base, shapes, sources
from roikit.datasets.formats.base import Layout
from roikit.datasets.formats.json_files import JsonObject, as_object, as_objects, read_json
from roikit.errors import DataError, Problem

TITLE = "VIA"

_KEYS = {"_via_settings", "_via_img_metadata", "shape_attributes", "file_attributes"}
_CLASS_ATTRIBUTES = ("class", "label", "category", "name", "type")
_ONLY_CLASS = "object"


def find(location: DatasetLocation) -> Layout:
    """The exports and projects of VIA; empty if there are none."""
    known = [file for file, keys in location.json_keys.items() if keys & _KEYS]
    files = sources.with_similar_names(known, location.json_keys)
    return sources.file_layout(sources.parse_files(files, _parse_file), location)


def _parse_file(file: Path) -> AnnotationSet:
    try:
        document = as_object(read_json(file), "the file")
        entries = as_object(document.get("_via_img_metadata", document), "_via_img_metadata")
        images = [
            (base.parse_name(entry.get("filename"), "filename"), _regions(entry))
            for entry in as_objects([*entries.values()], "the images")
        ]
    except ValueError as error:
        raise DataError.of("bad-json", file, f"not VIA annotations: {error}") from None

    key, parsed = _class_attribute(file, images), AnnotationSet()
    if key is None:
        message = f"its regions have no attributes, so each is an {_ONLY_CLASS!r}"
        parsed.warnings.append(Problem("no-class-names", str(file), message))
    for name, regions in images:
        parsed.annotations.append(annotation := base.shared_file_annotation(file, name))
        for count, (shape, attributes) in enumerate(regions, 1):
            if shape.get("name") == "point":
                annotation.skip_shape(f"region {count}", "a point")
                continue
            try:
                names = [_ONLY_CLASS] if key is None else _class_names(attributes.get(key), key)
                annotation.labels += [Label(one, _parse_corners(shape)) for one in names]
            except ValueError as error:
                annotation.add_error("bad-label", f"region {count}: {error}")
    return parsed


def _regions(entry: JsonObject) -> list[tuple[JsonObject, JsonObject]]:
    """The shape and the attributes of each region. Version 1 numbers them in an object."""
    regions = entry.get("regions")
    return [
        (
            as_object(region.get("shape_attributes"), "shape_attributes"),
            as_object(region.get("region_attributes", {}), "region_attributes"),
        )
        for region in as_objects(
            [*regions.values()] if isinstance(regions, dict) else regions, "regions"
        )
    ]


def _class_attribute(
    file: Path, images: list[tuple[str, list[tuple[JsonObject, JsonObject]]]]
) -> str | None:
    """The region attribute that holds the class, or None if the regions have no attributes."""
    attributes = (one for _, regions in images for _, one in regions)
    keys = sorted(
        {key for one in attributes for key, value in one.items() if value not in ("", {})}
    )
    named = [key for key in keys if key.lower() in _CLASS_ATTRIBUTES[:3]]
    keys = named or [key for key in keys if key.lower() in _CLASS_ATTRIBUTES] or keys
    if len(keys) > 1:
        message = f"the class could be {' or '.join(keys)}; rename that attribute to class"
        raise DataError.of("ambiguous", file, message)
    return keys[0] if keys else None


def _class_names(value: object, key: str) -> list[str]:
    """The class names in an attribute: its text, or its ticked check boxes."""
    ticked = [name for name, is_on in value.items() if is_on] if isinstance(value, dict) else []
    return [base.parse_name(name, f"its {key}") for name in ticked or [value]]


def _parse_corners(shape: JsonObject) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [base.parse_number(shape.get(key), key) for key in keys]

    if shape.get("name") == "rect":
        return shapes.to_corners(numbers("x", "y", "width", "height"), "xywh")
    if shape.get("name") in ("circle", "ellipse"):
        x, y, radius_x, radius_y = numbers(
            "cx", "cy", *(("r", "r") if "r" in shape else ("rx", "ry"))
        )
        degrees = math.degrees(base.parse_number(shape.get("theta") or 0, "theta"))
        return shapes.around_ellipse((x, y), radius_x, radius_y, degrees)
    if shape.get("name") not in ("polygon", "polyline"):
        raise ValueError(f"VIA has no shape called {shape.get('name')!r:.40}")
    xs, ys = shape.get("all_points_x"), shape.get("all_points_y")
    if not (isinstance(xs, list) and isinstance(ys, list) and len(xs) == len(ys)):
        raise ValueError("all_points_x and all_points_y must be lists of one length")
    return shapes.around_points(shapes.parse_points([*map(list, zip(xs, ys, strict=True))]))
