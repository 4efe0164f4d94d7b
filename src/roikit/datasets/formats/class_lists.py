"""Class names for formats that keep them apart from the labels, or not at all."""

import csv
from collections.abc import Mapping
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats.yolo_config import DataConfig
from roikit.errors import DataError, Problem
from roikit.utils.files import read_text


def name_numbered_classes(parsed: Mapping[Path, AnnotationSet], location: DatasetLocation) -> None:
    """Declare the classes of --names or of a class map, and name the labels that are numbers."""
    names = _declared_names(location) if parsed else {}
    for file, annotation_set in parsed.items():
        annotation_set.category_ids = {name: number for number, name in names.items()}
        annotations = annotation_set.annotations
        used = {label.name for annotation in annotations for label in annotation.labels}
        if not used or not all(map(str.isdecimal, used)) or used <= set(names.values()):
            continue
        if not names:
            message = "its classes are numbers; name them with --names"
            annotation_set.warnings.append(Problem("no-class-names", str(file), message))
            continue
        for annotation in annotations:
            try:
                labels = annotation.labels
                annotation.labels = [one._replace(name=names[int(one.name)]) for one in labels]
            except KeyError as error:
                annotation.labels = []
                annotation.add_error("bad-label", f"class {error} is not among the class names")


def _declared_names(location: DatasetLocation) -> dict[int, str]:
    """Class names by number; none if no file declares them."""
    if (named := location.names_file) is None:
        tables = location.tree.files(location.root, ".csv")
        maps = (_read_class_map(file) for file in tables if file.name.lower().startswith("class"))
        return next(filter(None, maps), {})
    if named.suffix.lower() != ".csv":
        return dict(enumerate(DataConfig(named).names))
    if not (names := _read_class_map(named)):
        raise DataError.of("bad-names", named, "expected rows of a class name and its number")
    return names


def _read_class_map(file: Path) -> dict[int, str]:
    """The names in keras-retinanet's rows of `name,number`; none if it is another table."""
    try:
        rows = [row for row in csv.reader(read_text(file).splitlines()) if row]
        return dict(sorted((int(number), name.strip()) for name, number in rows))
    except (ValueError, csv.Error):
        return {}
