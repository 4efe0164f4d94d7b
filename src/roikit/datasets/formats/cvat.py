"""CVAT for images: one XML file, with shapes in pixels and a subset for each image."""

from collections import defaultdict
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import split_from_path
from roikit.datasets.formats import base, shapes, sources
from roikit.datasets.formats.base import Layout
from roikit.datasets.formats.voc import Element, parse_xml
from roikit.errors import DataError
from roikit.utils import limits

TITLE = "CVAT"

_POINT_SHAPES = ("points", "skeleton")
_NOT_OBJECTS = ("tag", *_POINT_SHAPES)


def find(location: DatasetLocation) -> Layout:
    """The CVAT XML files; empty if there are none."""
    files = [file for group in location.label_files(".xml").values() for file in group]
    files = sources.with_similar_names((f for f in files if _looks_like_cvat(f, location)), files)
    return sources.file_layout(sources.parse_files(files, _parse_file), location)


def _looks_like_cvat(file: Path, location: DatasetLocation) -> bool:
    if location.file is None and location.is_named_after_image(file):
        return False  # saves opening each file of a VOC dataset
    tags = sniffing.xml_tags(file)
    return tags[:1] == ["annotations"] and ("meta" in tags or "image" in tags)


def _parse_file(file: Path) -> AnnotationSet:
    root = parse_xml(file, limits.JSON_FILE_BYTES)
    if root.find("track") is not None:
        message = 'it holds the tracks of "CVAT for video"; export as "CVAT for images" instead'
        raise DataError.of("bad-xml", file, message)
    parsed = AnnotationSet([_parse_image(file, image) for image in root.iterfind("image")])
    for label in root.iterfind("meta//labels/label"):
        name = label.findtext("name", "").strip()
        is_object = label.findtext("type") not in _NOT_OBJECTS and not label.findtext("parent")
        if name and is_object:
            parsed.category_ids[name] = name
    return parsed


def _parse_image(file: Path, image: Element) -> ImageAnnotation:
    name, subset = image.get("name"), image.get("subset", "")
    if not name:
        raise DataError.of("bad-xml", file, f"line {image.sourceline}: the image has no name")
    # A project's export puts each subset's images in a folder of that name.
    annotation = base.shared_file_annotation(file, f"{subset}/{name}" if subset else name)
    annotation.size = base.parse_size(image.get("width"), image.get("height"))
    if subset not in ("", "default"):
        annotation.split = split_from_path(Path(subset), Path()) or subset
    objects: dict[object, list[Label]] = defaultdict(list)  # a group's shapes of one class are one
    for count, shape in enumerate(image.iterchildren("*")):
        if shape.tag in _POINT_SHAPES:
            annotation.skip_shape(f"line {shape.sourceline}", "a set of points")
        elif shape.tag != "tag":
            try:
                label, group = _parse_label(shape), shape.get("group_id", "0")
                objects[count if group in ("", "0") else (label.name, group)].append(label)
            except ValueError as error:
                annotation.add_error("bad-label", f"line {shape.sourceline}: {error}")
    annotation.labels = list(map(shapes.joined, objects.values()))
    return annotation


def _parse_label(shape: Element) -> Label:
    attributes = {child.get("name"): child.text for child in shape.iterchildren("attribute")}
    return Label(
        base.parse_name(shape.get("label"), "label"),
        _parse_corners(shape),
        difficult=base.parse_flag(attributes.get("difficult"), "difficult"),
        crowd=base.parse_flag(attributes.get("is_crowd"), "is_crowd"),
        line=shape.sourceline,
    )


def _parse_corners(shape: Element) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [base.parse_number(shape.get(key), key) for key in keys]

    degrees = base.parse_number(shape.get("rotation") or 0, "rotation")
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return shapes.around_rotated((x1, y1, x2, y2), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return shapes.around_ellipse((x, y), radius_x, radius_y, degrees)
    if shape.tag == "mask":
        return shapes.to_corners(numbers("left", "top", "width", "height"), "xywh")
    if shape.tag == "cuboid":
        keys = [
            (f"x{corner}{face}", f"y{corner}{face}")
            for corner in ("tl", "bl", "tr", "br")
            for face in "12"
        ]
        return shapes.around_points(shapes.parse_points([numbers(*pair) for pair in keys]))
    pairs = [pair.split(",") for pair in shape.get("points", "").strip("; ").split(";")]
    return shapes.around_points(shapes.parse_points(pairs))
