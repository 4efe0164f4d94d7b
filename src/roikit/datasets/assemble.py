"""From entries to the table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.datasets import repair
from roikit.datasets.annotations import Contents, Entry, Label
from roikit.datasets.classes import ClassList
from roikit.errors import DataError, Problem
from roikit.roidb import Objects, RoiDB
from roikit.utils.arrays import offsets_of
from roikit.utils.console import track


class Reading(NamedTuple):
    """The images that can be used, and why the others cannot."""

    db: RoiDB
    errors: tuple[Problem, ...]


def assemble(contents: Contents, classes: ClassList, with_images: bool) -> Reading:
    errors, warnings = list(contents.errors), [*contents.warnings, *classes.warnings()]
    settle = repair.against_image if with_images else repair.without_image
    entries, sizes, counts = [], [], []
    labels: list[Label] = []
    for entry in track(_each_image_once(contents.entries), "Reading image sizes"):
        try:
            size, mended = settle(entry, warnings)
        except DataError as error:
            errors += error.problems
            continue
        kept = [label for label in mended if classes.label_of[label.name] >= 0]
        entries.append(entry)
        sizes.append(size)
        counts.append(len(kept))
        labels += kept
    db = RoiDB(
        classes=classes.names,
        category_ids=classes.ids,
        paths=tuple(str(entry.image or entry.source.parent / entry.name) for entry in entries),
        image_ids=tuple(entry.id for entry in entries),
        sizes=np.array(sizes, np.int64).reshape(-1, 2),
        offsets=offsets_of(counts),
        objects=_objects(labels, classes),
        warnings=tuple(warnings),
    )
    return Reading(db, tuple(errors))


def _each_image_once(entries: Sequence[Entry]) -> list[Entry]:
    """Splits may overlap. Two different accounts of one image, though, cannot both be right."""
    first_of: dict[object, Entry] = {}
    spoken_of = {entry.image for entry in entries if not entry.implied}
    for entry in entries:
        if entry.implied and entry.image in spoken_of:
            continue
        first = first_of.setdefault(entry.image or id(entry), entry)
        if first is not entry and _account(first) != _account(entry):
            other = "another of its entries" if entry.source == first.source else entry.source
            first.refuse(
                "ambiguous", f"{other} labels the same image differently; choose with --labels"
            )
    return list(first_of.values())


def _account(entry: Entry) -> list[tuple[object, ...]]:
    return sorted(label[:4] for label in entry.labels)


def _objects(labels: Sequence[Label], classes: ClassList) -> Objects:
    corners = np.array([label.corners for label in labels], np.float64).reshape(-1, 4)
    own_areas = np.array([label.area for label in labels], np.float64)
    return Objects(
        boxes=corners,
        labels=np.array([classes.label_of[label.name] for label in labels], np.int64),
        difficult=np.array([label.difficult for label in labels], bool),
        crowd=np.array([label.crowd for label in labels], bool),
        areas=np.where(np.isnan(own_areas), boxes.area(corners), own_areas),
    )
