"""YOLO: one text file for each image, with a class number and a box in fractions on each row."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from roikit import images
from roikit.datasets.annotations import Contents, Corners, Entry, Label, Layout, Part, number
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.location import Site
from roikit.datasets.discovery.split_names import role, split_of
from roikit.datasets.formats.yolo_project import Description, Project, is_yaml
from roikit.errors import DataError, Problem
from roikit.settings.data import SourceSettings
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import read_bytes, read_text

_ROW_START = re.compile(rb"^\W*\d[\d.]*([ \t,;]+-?\.?\d\S*?){4}", re.MULTILINE)
_LARGEST_FRACTION = 2  # a box may pass the edge, but a larger value is a count of pixels
_NOT_LABELS = re.compile(r"classes|labels|class_names|readme.*|licen[cs]e|notes", re.IGNORECASE)


def find(site: Site) -> Layout:
    if site.file is not None and not is_yaml(site.file) and site.file.suffix.lower() != ".txt":
        return Layout([])
    site = _where_the_images_are(site)
    groups = {folder: _label_files(folder, site) for folder in site.folders}
    groups = {folder: files for folder, files in groups.items() if files}
    if not any(_looks_like_yolo(file) for files in groups.values() for file in files):
        return Layout([])

    project = Project(site)
    parts, lists = [], _lists_above(list(groups), site)
    for folder, files in groups.items():
        description = project.description_for(folder)
        declared = list(description.splits()) if description else []
        lists |= _declared_lists(declared, site)
        for split in _splits_of(folder, declared, site):
            parts.append(
                Part(folder, split, partial(_read_folder, files, split, description, site))
            )
    return Layout(parts, {} if site.file and not is_yaml(site.file) else lists)


def _where_the_images_are(site: Site) -> Site:
    """A data.yaml that is named by itself may lie anywhere, and point to its dataset."""
    if site.file is None or not is_yaml(site.file) or site.images:
        return site
    places = [place for _, place in Description(site.file).splits()]
    if all(place.is_relative_to(site.home) for place in places):
        return site
    top = next((own for own in places[0].parents if (own / "labels").is_dir()), places[0].parent)
    top = next(own for own in (top, *top.parents) if all(p.is_relative_to(own) for p in places))
    return Site(top, SourceSettings(names=str(site.names or site.file)), site.tree)


def _label_files(folder: Path, site: Site) -> list[Path]:
    """The folder's text files, if any is named after an image."""
    files = site.tree.files(folder, ".txt")
    if site.file is not None and not is_yaml(site.file):
        files = [file for file in files if file == site.file]
    paired = [bool(site.finder.index.best(file.stem)) for file in files]
    if not any(paired):
        return []
    return [
        file
        for file, has_image in zip(files, paired, strict=True)
        if has_image or not (_NOT_LABELS.fullmatch(file.stem) or role(file.stem))
    ]


def _looks_like_yolo(file: Path) -> bool:
    try:
        return bool(_ROW_START.search(read_bytes(file)[:1000].replace(b"\0", b"")))
    except DataError:
        return True  # so that its fault is reported


def _lists_above(folders: list[Path], site: Site) -> dict[str, list[Path]]:
    """Darknet keeps train.txt beside the folder of images, wherever that is."""
    top = Path(os.path.commonpath(folders))
    above = [own for own in (top, *top.parents) if own.is_relative_to(site.home)] or [site.home]
    return next(filter(None, (splits.loose_lists(site.tree, own) for own in reversed(above))), {})


def _declared_lists(declared: list[tuple[str, Path]], site: Site) -> dict[str, list[Path]]:
    lists: dict[str, list[Path]] = {}
    for split, place in declared:
        if place in site.tree.files(place.parent, ".txt"):
            lists.setdefault(split, []).append(place)
    return lists


def _splits_of(folder: Path, declared: list[tuple[str, Path]], site: Site) -> list[str | None]:
    """What data.yaml says of a folder of labels, or else what its name says."""
    own: list[str | None] = [
        split for split, place in declared if folder.is_relative_to(_labels_of(place, site))
    ]
    by_name = split_of(folder, site.root)
    taken = any(role(split) == role(by_name) for split, _ in declared)
    return list(dict.fromkeys(own)) or [None if taken else by_name]


def _labels_of(image_folder: Path, site: Site) -> Path:
    parts = list(image_folder.parts)
    for place in reversed(range(len(site.home.parts), len(parts))):
        swapped = Path(*parts[:place], "labels", *parts[place + 1 :])
        if parts[place].lower() == "images" and swapped.is_dir():
            return swapped
    return image_folder


def _read_folder(
    files: Sequence[Path], split: str | None, description: Description | None, site: Site
) -> Contents:
    entries = [Entry(file, name=file.stem, id=file.stem, units="fractions") for file in files]
    site.finder.attach(entries, files[0].parent, split)
    contents = Contents()
    for entry in track(entries, "Reading labels"):
        if entry.image is None:
            contents.warnings.append(
                entry.problem("stray-file", "it has no image, so it is skipped")
            )
        else:
            _read_rows(entry, description)
            contents.entries.append(entry)
    if site.file is None or is_yaml(site.file):
        contents.entries += _backgrounds(contents.entries, site)

    if description is None:
        message = "found no data.yaml, classes.txt or obj.names, so classes go by their numbers"
        contents.warnings.append(Problem("no-class-names", str(files[0].parent), message))
        numbers = {int(label.name) for entry in contents.entries for label in entry.labels}
        contents.classes = {str(own): own for own in sorted(numbers)}
    else:
        contents.classes = {name: own for own, name in enumerate(description.names)}
    return contents


def _backgrounds(labelled: Sequence[Entry], site: Site) -> list[Entry]:
    """In this format, an image with no label file has no objects."""
    seen = {entry.image for entry in labelled if entry.image}
    folders = sorted({image.parent for image in seen})
    beside = [file for own in folders for file in site.tree.files(own, images.SUFFIXES)]
    return [
        Entry(image, image.name, image.stem, "fractions", image, implied=True)
        for image in beside
        if image not in seen
    ]


def _read_rows(entry: Entry, description: Description | None) -> None:
    try:
        lines = read_text(entry.source).splitlines()
    except DataError as error:
        entry.errors += error.problems
        return
    has_keypoints = description is not None and "kpt_shape" in description.document
    for count, line in enumerate(lines[: 2 * limits.OBJECTS_PER_IMAGE], 1):
        if words := line.partition("#")[0].split():
            try:
                corners = _corners(words[1:5] if has_keypoints else words[1:])
                entry.labels.append(Label(_class_name(words[0], description), corners))
            except ValueError as error:
                entry.refuse("bad-label", f"line {count}: {error}")
                return
    if len(lines) > 2 * limits.OBJECTS_PER_IMAGE:
        entry.refuse("too-large", f"more than the limit of {limits.OBJECTS_PER_IMAGE:,} objects")


def _class_name(word: str, description: Description | None) -> str:
    index = number(word, "the class")
    if not index.is_integer() or not 0 <= index < limits.CLASSES:
        raise ValueError(f"the class is {word:.40}, but must be a whole number from 0")
    if description is None:
        return str(int(index))
    if index >= len(description.names):
        named = f"{description.file.name} names only 0 to {len(description.names) - 1}"
        raise ValueError(f"the class is {word:.40}, but {named}")
    return description.names[int(index)]


def _corners(words: Sequence[str]) -> Corners:
    """From a centre and a size, or around a polygon."""
    if len(words) < 4 or len(words) % 2:
        raise ValueError(
            "expected a class and then x, y, width and height, or a polygon, with spaces between; "
            f"found {len(words) + 1} values"
        )
    values = [number(word, "a coordinate") for word in words]
    if max(map(abs, values)) > _LARGEST_FRACTION:
        raise ValueError(
            "YOLO coordinates are fractions between 0 and 1, but these look like pixels"
        )
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
