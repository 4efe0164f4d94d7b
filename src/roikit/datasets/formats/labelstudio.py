"""Label Studio JSON and JSON-MIN: a list of tasks, with regions in percent of the image."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from lxml import etree
from lxml.builder import E

from roikit import images
from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery import uploads
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.sniffing import JSON_LIST
from roikit.datasets.formats import base, shapes, sources
from roikit.datasets.formats.base import Layout, Prelabels
from roikit.datasets.formats.destination import Destination, shared_file_writer
from roikit.datasets.formats.json_files import JsonObject, as_object, as_objects, read_json
from roikit.errors import DataError, Problem
from roikit.images import Size
from roikit.roidb import RoiDB
from roikit.utils.console import say
from roikit.utils.outputs import create_text, write_text

TITLE = "Label Studio"
IMAGE_FOLDER = "images/{split}"

_KEYS = {"from_name", "original_width", "rectanglelabels", "was_cancelled", "lead_time"}
_SHAPE_KEYS = {"x", "points", "vertices", "rle", "sequence", "imageDataURL"}
_CONFIG_NAME = "label_config.xml"


class Interface(NamedTuple):
    """The names that tie a project's tasks to its labelling config."""

    from_name: str = "label"
    to_name: str = "image"
    data_key: str = "image"


class Submission(NamedTuple):
    """One person's labels for one task. Of several, the greatest rank is used."""

    rank: tuple[bool, str]  # whether it is marked as ground truth, and its time
    regions: list[JsonObject]  # as in JSON-MIN: the shape, its labels and the image's size


def find(location: DatasetLocation) -> Layout:
    """The exported files of tasks; empty if there are none."""
    parsed = sources.parse_files(_task_files(location), _parse_file)
    # Tasks that wait to be done, as `predict` writes them, are no fault beside finished ones.
    waiting = [file for file, one in parsed.items() if not one.annotations and not one.errors]
    for file in waiting if len(waiting) == len(parsed) else []:
        message = "none of its tasks has a submitted annotation, and predictions are not labels"
        parsed[file].errors.append(Problem("no-labels", str(file), message))
    kept = {file: one for file, one in parsed.items() if one.annotations or one.errors}
    return sources.file_layout(kept, location)


def _find_with_predictions(location: DatasetLocation) -> Layout:
    """The files of tasks, in which a task with predictions is an image with no objects."""
    parse = partial(_parse_file, with_predictions=True)
    return sources.file_layout(sources.parse_files(_task_files(location), parse), location)


def _task_files(location: DatasetLocation) -> list[Path]:
    known = [file for file, keys in location.json_keys.items() if _looks_like_tasks(keys)]
    return sources.with_similar_names(known, location.json_keys)


def _looks_like_tasks(keys: frozenset[str]) -> bool:
    is_coco = JSON_LIST not in keys and keys & {"images", "categories"}
    return not is_coco and (not keys.isdisjoint(_KEYS) or keys >= {"data", "predictions"})


def _parse_file(file: Path, with_predictions: bool = False) -> AnnotationSet:
    document = read_json(file)
    by_image: dict[str, list[Submission]] = defaultdict(list)
    place = "not Label Studio tasks"
    try:
        tasks = as_objects([document] if isinstance(document, dict) else document, "the file")
        for count, task in enumerate(tasks, 1):
            place = f"task {count}"
            if "task" in task and "result" in task:  # cloud storage: the task is in the annotation
                task = as_object(task["task"], "task") | {"annotations": [task]}
            by_image[_image_name(task)] += _submissions(task)
            if with_predictions and task.get("predictions"):
                by_image[_image_name(task)].append(Submission((False, ""), []))
    except ValueError as error:
        raise DataError.of("bad-json", file, f"{place}: {error}") from None

    return AnnotationSet([_annotation(file, *item) for item in by_image.items() if item[1]])


def _image_name(task: JsonObject) -> str:
    """The task's image, under whichever key the project's template gave it."""
    data = as_object(task.get("data", task), "data")
    suffixes = (*images.SUFFIXES, *images.RARE_SUFFIXES)
    texts = [value for value in data.values() if isinstance(value, str)]
    names = [text for text in texts if uploads.unescaped(text).lower().endswith(suffixes)]
    if len(set(names)) == 1:
        return names[0]
    if not isinstance(data.get("image"), str):
        raise ValueError(f"its data must name one image, but names {len(names)}")
    return data["image"]


def _submissions(task: JsonObject) -> list[Submission]:
    if "data" not in task:  # JSON-MIN has a row for each annotation, and a key for each tool
        values = [item for value in task.values() if isinstance(value, list) for item in value]
        regions = [item for item in values if isinstance(item, dict) and item.keys() & _SHAPE_KEYS]
        is_submitted = regions or task.get("annotation_id")
        return [Submission(_rank(task), regions)] if is_submitted else []
    records = as_objects(task.get("annotations") or task.get("completions") or [], "annotations")
    kept = [one for one in records if not (one.get("was_cancelled") or one.get("skipped"))]
    return [Submission(_rank(record), _regions(record)) for record in kept]


def _rank(record: JsonObject) -> tuple[bool, str]:
    return bool(record.get("ground_truth")), str(record.get("updated_at") or "")


def _regions(record: JsonObject) -> list[JsonObject]:
    """An annotation's shapes. A shape and its labels may be two results with one id."""
    by_id: dict[tuple[str, str], JsonObject] = {}
    results = as_objects(record.get("result"), "result")
    for count, result in enumerate(results):
        value = as_object(result.get("value", {}), "value")
        if value.keys() & _SHAPE_KEYS:
            place = repr([value.get(key) for key in ("x", "y", "points")])
            region = by_id.setdefault((str(result.get("id", count)), place), {})
            region |= value | {k: result.get(k) for k in ("original_width", "original_height")}
    for result in results:  # a plain Rectangle's class is a choice that has its id
        for (region_id, _), region in by_id.items() if "choices" in result.get("value", {}) else ():
            if region_id == str(result.get("id")):
                region.setdefault("chosen", []).append(result["value"]["choices"])
    return list(by_id.values())


def _annotation(file: Path, name: str, submissions: list[Submission]) -> ImageAnnotation:
    annotation = base.shared_file_annotation(file, name, "normalised")
    chosen = max(reversed(submissions), key=lambda submission: submission.rank)
    if any(other.regions != chosen.regions for other in submissions):
        used = "ground truth" if chosen.rank[0] else "latest"
        message = f"it has {len(submissions)} annotations that differ; the {used} is used"
        annotation.add_warning("several-annotations", message)
    for count, region in enumerate(chosen.regions, 1):
        size = base.parse_size(region.get("original_width"), region.get("original_height"))
        annotation.size = size or annotation.size
        if _is_point(region):
            annotation.skip_shape(f"region {count}", "a point")
            continue
        try:
            corners = _parse_corners(region, annotation.size)
            annotation.labels += [Label(label, corners) for label in _class_names(region)]
        except ValueError as error:
            annotation.add_error("bad-label", f"region {count}: {error}")
    return annotation


def _is_point(region: JsonObject) -> bool:
    has_extent = region.keys() & {"height", "radiusX", "rotation"}
    return "keypointlabels" in region or ("x" in region and not has_extent)


def _class_names(region: JsonObject) -> list[str]:
    found = (value for key, value in region.items() if key.endswith("labels") and value)
    value, chosen = next(found, None), region.get("chosen", [region.get("choices")])
    if value is None and len(chosen) > 1:
        raise ValueError("it has several Choices and no Labels, so its class is unclear")
    value = value or chosen[0] or None
    names = value if isinstance(value, list) else [value]
    return [base.parse_name(name, "its label") for name in names]


def _parse_corners(region: JsonObject, size: Size | None) -> Corners:
    """The box around a region, in fractions of the image."""
    degrees = base.parse_number(region.get("rotation") or 0, "rotation")
    if degrees and size is None:
        raise ValueError("it is turned, but original_width and original_height are missing")
    # A turn is made in pixels, since a percent is longer along one side than the other.
    width, height = size or (1, 1)

    def pixels(x_key: str, y_key: str) -> shapes.Point:
        x, y = (base.parse_number(region.get(key), key) for key in (x_key, y_key))
        return x * width / 100, y * height / 100

    if "points" in region:
        points = shapes.parse_points(region["points"])
        return shapes.around_points([(x / 100, y / 100) for x, y in points])
    if "x" not in region:
        raise ValueError("only rectangles, polygons and ellipses are read, not brushes or tracks")
    origin = pixels("x", "y")
    if "radiusX" in region:
        box = shapes.around_ellipse(origin, *pixels("radiusX", "radiusY"), degrees)
    else:
        box = shapes.to_corners((*origin, *pixels("width", "height")), "xywh")
        box = shapes.around_rotated(box, degrees, pivot=origin)
    x1, y1, x2, y2 = shapes.around_points([box[:2], box[2:]])  # a backwards drag is normal
    return x1 / width, y1 / height, x2 / width, y2 / height


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    for split, db in splits.items():
        tasks = []
        for path, size, labels, is_prelabel in base.labelled_images(db):
            key = "predictions" if is_prelabel else "annotations"
            results = _results([one for one in labels if not one.crowd], size, Interface())
            task = _task(IMAGE_FOLDER.format(split=split) / path, Interface())
            tasks.append(task | {key: [{"result": results}]})
        write_text(out / (f"tasks_{split}.json" if split else "tasks.json"), json.dumps(tasks))
    write_text(out / _CONFIG_NAME, _label_config(next(iter(splits.values())).classes, Interface()))


def labelled(out: Path, paths: Sequence[Path]) -> set[Path]:
    return Destination(out, _find_with_predictions).in_shared_files(paths)


def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> base.LabelWriter:
    """Writes the boxes as predictions, so that their tasks are still to be done."""

    def encode(rows: list[Prelabels], destination: Destination) -> str:
        interface, tasks = _interface_of(destination), []
        # Label Studio refuses a storage that is its document root, so the paths start above it.
        root = Path(os.path.abspath(rows[0].file)).parents[len(rows[0].path.parts) - 1]
        create_text(out / _CONFIG_NAME, _label_config(classes, interface))
        for path, _, size, objects, scores in rows:
            results = _results(base.to_labels(objects, classes), size, interface)
            for result, score in zip(results, scores, strict=True):
                result["score"] = round(score, 5)
            mean = round(sum(scores) / max(len(scores), 1), 5)
            prediction = {"model_version": "roikit", "score": mean, "result": results}
            tasks.append(_task(root.name / path, interface) | {"predictions": [prediction]})
        say(
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root.parent}, and add {root} to the "
            f"project as a Local files storage. Its labelling config is {out / _CONFIG_NAME}"
        )
        return json.dumps(tasks)

    return shared_file_writer(out, _find_with_predictions, "tasks.json", encode)


def _interface_of(destination: Destination) -> Interface:
    """The names of the project whose export lies in the destination, or else our own."""
    for file in {annotation.source for annotation in destination.annotations}:
        with suppress(LookupError, TypeError):  # JSON-MIN does not say
            for task in read_json(file):
                data_key = next(k for k, name in task["data"].items() if name == _image_name(task))
                for result in (one for record in task["annotations"] for one in record["result"]):
                    if result["type"] == "rectanglelabels":
                        return Interface(result["from_name"], result["to_name"], data_key)
    return Interface()


def count_export_losses(db: RoiDB) -> dict[str, int]:
    return base.count_undeclared_class_losses(db) | base.count_flag_losses(db)


def _results(labels: Sequence[Label], size: Size, interface: Interface) -> list[JsonObject]:
    width, height = size
    results: list[JsonObject] = []
    for count, label in enumerate(labels, 1):
        x1, y1, x2, y2 = label.corners
        value = {
            "x": 100 * x1 / width,
            "y": 100 * y1 / height,
            "width": 100 * (x2 - x1) / width,
            "height": 100 * (y2 - y1) / height,
            "rotation": 0,
            "rectanglelabels": [label.name],
        }
        results.append(
            {
                "id": f"box{count}",
                "type": "rectanglelabels",
                "from_name": interface.from_name,
                "to_name": interface.to_name,
                "original_width": width,
                "original_height": height,
                "image_rotation": 0,
                "value": value,
            }
        )
    return results


def _task(image: Path, interface: Interface) -> JsonObject:
    url = "/data/local-files/?d=" + quote(image.as_posix(), errors="surrogateescape")
    return {"data": {interface.data_key: url}, "predictions": []}


def _label_config(classes: Sequence[str], interface: Interface) -> str:
    """The labelling interface that the tasks refer to."""
    labels = [E.Label(value=base.printable(name)) for name in classes]
    tool = E.RectangleLabels(*labels, name=interface.from_name, toName=interface.to_name)
    view = E.View(E.Image(name=interface.to_name, value=f"${interface.data_key}"), tool)
    return etree.tostring(view, encoding="unicode", pretty_print=True)
