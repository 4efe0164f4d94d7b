"""COCO JSON: one file for many images, with boxes as corner, width and height."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import find_split_lists, split_from_path
from roikit.datasets.formats import base
from roikit.datasets.formats.base import LabelSource, Layout, WriteImage, id_key
from roikit.errors import DataError, Problem
from roikit.images import Size
from roikit.roidb import Objects, RoiDB, class_names
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import StrPath, read_bytes, unreadable_error, write_text

TITLE = "COCO"
IMAGE_FOLDER = "images/{split}"

JsonObject = dict[str, Any]
_USUAL_NAME = re.compile(r"instances.*|.*\.coco", re.IGNORECASE)
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_SECTION = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def find(location: DatasetLocation) -> Layout:
    """The COCO instance files; empty if there are none."""
    files = [file for group in location.label_files(".json").values() for file in group]
    if location.file is None:
        files = [file for file in files if _looks_like_coco(file)]
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    sources = []
    for file in files:
        split = split_from_path(file.with_suffix(""), location.label_root)
        sources.append(LabelSource(file, split, partial(_read_file, file, split, location)))
    use_lists = sources and location.file is None and not any(source.split for source in sources)
    return Layout(sources, find_split_lists(location.tree, location.root) if use_lists else {})


def _looks_like_coco(file: Path) -> bool:
    if _USUAL_NAME.fullmatch(file.stem):
        return True
    try:
        with file.open("rb") as stream:
            head = stream.read(16384).replace(b"\0", b"")
    except OSError as error:
        raise unreadable_error(file, error) from None
    sections = set(_SECTION.findall(head)) if head.find(b"{") < head.find(b"[") else set()
    if sections == {b"categories"}:  # a long list of them, or all that Label Studio's notes hold
        whole = read_bytes(file, limits.JSON_FILE_BYTES).replace(b"\0", b"")
        return len(set(_SECTION.findall(whole))) > 1
    return bool(sections)


def read_json(file: StrPath) -> Any:
    """The parsed file without its masks, which would take most of the memory."""
    try:
        return json.loads(read_bytes(file, limits.JSON_FILE_BYTES), object_hook=_drop_mask)
    except RecursionError:
        raise DataError.of("too-large", file, "the JSON is nested too deeply") from None
    except ValueError as error:
        raise DataError.of("bad-json", file, f"cannot parse the JSON: {error}") from None


def _drop_mask(record: JsonObject) -> JsonObject:
    if "bbox" in record:
        record.pop("segmentation", None)
    return record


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
    used = {label.name for annotation in parsed.annotations for label in annotation.labels}
    parsed.category_ids = _category_ids(categories, used)
    location.finder.attach_images(parsed.annotations, file.parent, split)
    return parsed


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
        _parse_bbox(record.get("bbox")),
        difficult=base.parse_flag(record.get("difficult", 0), "difficult"),
        crowd=base.parse_flag(record.get("iscrowd", 0), "iscrowd"),
        area=area if isinstance(area, int | float) and 0 < area < 1e18 else None,
    )


def _parse_bbox(bbox: object) -> Corners:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], but is {bbox!r:.60}")
    x, y, width, height = (base.parse_number(value, "a value of bbox") for value in bbox)
    return x, y, x + width, y + height


def _category_ids(categories: list[JsonObject], used: set[str]) -> dict[str, int | str]:
    """Ids by class name, less the unused categories that are only supercategories of others."""
    rows = [(str(c["name"]), c["id"], c.get("supercategory")) for c in categories]
    parents = {str(parent) for name, _, parent in rows if parent != name}
    # Roboflow may give a supercategory and a class one name; the class comes later, and wins.
    return {name: key for name, key, _ in rows if name in used or name not in parents}


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    for split, db in splits.items():
        name = f"instances_{split}.json" if split else "instances.json"
        write_text(out / "annotations" / name, _encode(db))


@contextmanager
def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> Iterator[WriteImage]:
    """Gathers the labels of all images, and writes the one file at the end."""
    base.check_no_overwrite([out / "instances.json"])
    rows: list[tuple[str, Size, Objects]] = []
    yield lambda path, size, objects: rows.append((path.as_posix(), size, objects))
    if rows:
        names, sizes, objects = zip(*rows, strict=True)
        write_text(out / "instances.json", _encode(RoiDB.of(classes, names, sizes, objects)))


def count_export_losses(db: RoiDB) -> dict[str, int]:
    difficult = db.objects.difficult.sum()
    return {"difficult flags are kept in a field that only roikit reads": difficult}


def _encode(db: RoiDB) -> str:
    image_ids = _integer_ids(db.image_ids)
    category_ids = dict(zip(db.classes, _integer_ids(db.category_ids), strict=True))
    images: list[JsonObject] = []
    records: list[JsonObject] = []
    for image_id, (path, size, labels) in zip(image_ids, base.labelled_images(db), strict=True):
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
    categories = [{"id": key, "name": name} for name, key in category_ids.items()]
    document = {"info": {}, "images": images, "categories": categories, "annotations": records}
    return json.dumps(document)


def _integer_ids(ids: Sequence[int | str]) -> Sequence[int | str]:
    """`ids` if they are distinct integers, or else 1, 2, 3, ..."""
    usable = all(type(key) is int for key in ids) and len(set(ids)) == len(ids)
    return ids if usable else range(1, len(ids) + 1)


def is_results(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_results(path: Path, db: RoiDB) -> Iterator[base.StoredDetection]:
    records = read_json(path)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        message = "COCO results are a list of objects with image_id, category_id, bbox and score"
        raise DataError.of("bad-results", path, message)
    lookup = base.ImageLookup(db)
    labels = {class_names.key(name): label for label, name in enumerate(db.classes)}
    labels |= {id_key(key): label for label, key in enumerate(db.category_ids)}
    for count, record in enumerate(records, 1):
        try:
            category = id_key(record.get("category_id"))
            label = labels.get(category, labels.get(class_names.key(category)))
            if label is None:
                raise ValueError(f"category_id {category:.40} is no id or name of a class here")
            image_index = lookup.index(record.get("image_id"))
            score = base.parse_number(record.get("score"), "score")
            yield base.StoredDetection(image_index, label, score, _parse_bbox(record.get("bbox")))
        except ValueError as error:
            raise DataError.of("bad-results", path, f"result {count}: {error}") from None
