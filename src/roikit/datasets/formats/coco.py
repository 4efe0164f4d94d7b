"""COCO JSON: one file for many images, with boxes as corner, width and height."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from roikit.datasets.annotations import (
    Contents,
    Entry,
    Label,
    Layout,
    Part,
    declared_size,
    flag,
    number,
)
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.location import Site
from roikit.datasets.discovery.split_names import split_of
from roikit.errors import DataError, Problem
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import StrPath, read_bytes, unreadable

_USUAL_NAME = re.compile(r"instances.*|.*\.coco", re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_USUAL_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def find(site: Site) -> Layout:
    if site.file is not None:
        files = [site.file] if site.file.suffix.lower() == ".json" else []
    else:
        every = [file for folder in site.folders for file in site.tree.files(folder, ".json")]
        files = [file for file in every if _looks_like_coco(file)]
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    parts = []
    for file in files:
        split = split_of(file.with_suffix(""), site.root)
        parts.append(Part(file, split, partial(_read_part, file, split, site)))
    listed = parts and site.file is None and not any(part.split for part in parts)
    return Layout(parts, splits.loose_lists(site.tree, site.home) if listed else {})


def read_json(file: StrPath) -> Any:
    try:
        return json.loads(read_bytes(file, limits.JSON_FILE_BYTES), object_hook=_without_masks)
    except RecursionError:
        raise DataError.of("too-large", file, "the JSON is nested too deeply") from None
    except ValueError as error:
        raise DataError.of("bad-json", file, f"cannot parse the JSON: {error}") from None


def id_key(value: object) -> str:
    """One key for 7, 7.0 and "7", which tools mix."""
    whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if whole else value).strip()  # type: ignore[call-overload]


def corners(bbox: object) -> tuple[float, float, float, float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], but is {bbox!r:.60}")
    x, y, width, height = (number(value, "a value of bbox") for value in bbox)
    return x, y, x + width, y + height


def _without_masks(record: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a COCO file, so they are dropped as it is parsed."""
    if "bbox" in record:
        record.pop("segmentation", None)
    return record


def _looks_like_coco(file: Path) -> bool:
    if _USUAL_NAME.fullmatch(file.stem):
        return True
    try:
        with file.open("rb") as opened:
            start = opened.read(16384).replace(b"\0", b"")
    except OSError as error:
        raise unreadable(file, error) from None
    lists = set(_USUAL_LIST.findall(start)) if start.find(b"{") < start.find(b"[") else set()
    if lists == {b"categories"}:  # a long list of them, or all that Label Studio's notes hold
        whole = read_bytes(file, limits.JSON_FILE_BYTES).replace(b"\0", b"")
        return len(set(_USUAL_LIST.findall(whole))) > 1
    return bool(lists)


def _read_part(file: Path, split: str | None, site: Site) -> Contents:
    document = read_json(file)
    try:
        images, categories = _records(document, "images"), _records(document, "categories")
        annotations = _records(document, "annotations") if "annotations" in document else []
        entries, names = _entries(images, file), _names(categories)
    except ValueError as error:
        raise DataError.of("bad-json", file, f"not COCO annotations: {error}") from None

    contents = Contents(list(entries.values()))
    for count, annotation in enumerate(track(annotations, "Reading labels"), 1):
        entry = entries.get(id_key(annotation.get("image_id")))
        if entry is None:
            message = f"annotation {count}: no image has the id {annotation.get('image_id')!r:.40}"
            contents.errors.append(Problem("missing-image", str(file), message))
            continue
        try:
            entry.labels.append(_label(annotation, names))
        except ValueError as error:
            entry.refuse("bad-label", f"annotation {count}: {error}")
    contents.classes = _classes(categories, contents.entries)
    site.finder.attach(contents.entries, file.parent, split)
    return contents


def _records(document: Any, key: str) -> list[dict[str, Any]]:
    records = document.get(key) if isinstance(document, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(f'there is no "{key}" list of objects')
    return records


def _entries(images: list[dict[str, Any]], file: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for count, image in enumerate(images, 1):
        name = image.get("file_name") or image.get("coco_url")
        if not isinstance(name, str) or not isinstance(image.get("id"), int | float | str):
            raise ValueError(f"image {count} needs an id and a file_name")
        size = declared_size(image.get("width"), image.get("height"))
        entry = Entry(file, name.strip(), image["id"], "edges", size=size)
        first = entries.setdefault(id_key(entry.id), entry)
        if first.name != entry.name:
            raise ValueError(f"the images {first.name} and {name} share the id {entry.id}")
    return entries


def _names(categories: list[dict[str, Any]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for count, category in enumerate(categories, 1):
        name, key = category.get("name"), category.get("id")
        if not all(isinstance(own, int | float | str) and str(own).strip() for own in (name, key)):
            raise ValueError(f"category {count} needs an id and a name")
        if names.setdefault(id_key(key), str(name)) != str(name):
            raise ValueError(f"the categories {names[id_key(key)]} and {name} share the id {key}")
    return names


def _label(annotation: dict[str, Any], names: dict[str, str]) -> Label:
    category = annotation.get("category_id")
    if id_key(category) not in names:
        raise ValueError(f"category_id {category!r:.40} is not among the declared categories")
    area = annotation.get("area")
    return Label(
        names[id_key(category)],
        corners(annotation.get("bbox")),
        difficult=flag(annotation.get("difficult", 0), "difficult"),
        crowd=flag(annotation.get("iscrowd", 0), "iscrowd"),
        area=area if isinstance(area, int | float) and 0 < area < 1e18 else None,
    )


def _classes(categories: list[dict[str, Any]], entries: list[Entry]) -> dict[str, int | str]:
    """Declared classes, less headings: categories with no objects that are parents of others."""
    used = {label.name for entry in entries for label in entry.labels}
    named = [(str(category["name"]), category) for category in categories]
    parents = {
        str(own.get("supercategory")) for name, own in named if own.get("supercategory") != name
    }
    # Roboflow may give the heading and a class one name; the class comes later, and wins.
    return {name: own["id"] for name, own in named if name in used or name not in parents}
