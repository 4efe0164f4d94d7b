"""YOLO: a text file for each image, with a class number and a normalised box on each row."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from roikit import boxes
from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import canonical_split, find_split_lists, split_from_path
from roikit.datasets.formats import base
from roikit.datasets.formats.base import LabelSource, Layout
from roikit.errors import DataError, Problem
from roikit.images import Size
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import read_bytes, read_text, write_text
from roikit.utils.yaml_files import read_yaml

TITLE = "YOLO"
IMAGE_FOLDER = "images/{split}"

_YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LISTS = ("classes.txt", "_darknet.labels", "labels.txt", "class_names.txt")
_NOT_LABELS = re.compile(r"classes|labels|class_names|readme.*|licen[cs]e|notes", re.IGNORECASE)
_ROW_START = re.compile(rb"^\W*\d[\d.]*([ \t,;]+-?\.?\d\S*?){4}", re.MULTILINE)
_MAX_COORDINATE = 2  # a box may pass the edge, but a larger value is in pixels


class DataConfig:
    """A data.yaml with class names and splits, or a plain list of names such as classes.txt."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @cached_property
    def document(self) -> dict[str, Any]:
        """The YAML mapping. Values stay text, or a class called `no` would become False."""
        return read_yaml(self.file, yaml.BaseLoader) if _is_yaml(self.file) else {}

    @cached_property
    def names(self) -> list[str]:
        """The class names, by class number."""
        file = self.file
        names = self._yaml_names() if _is_yaml(file) else read_text(file).rstrip().splitlines()
        if len(names) > limits.CLASSES:
            raise DataError.of("too-large", file, f"more than {limits.CLASSES:,} classes")
        for number, name in enumerate(names):
            if not isinstance(name, str) or not name.strip():
                raise self._error(f"class {number} has no name; a blank line shifts those after it")
        if not names:
            raise self._error("it names no classes")
        return [name.strip() for name in names]

    def split_paths(self) -> list[tuple[str, Path]]:
        """(split, path) for each declared image folder or image list that exists."""
        pairs = []
        for split in filter(canonical_split, self.document):
            value = self.document[split]
            for text in value if isinstance(value, list) else [value]:
                if isinstance(text, str) and (path := self._locate(text)):
                    pairs.append((split, path))
        return pairs

    def _locate(self, text: str) -> Path | None:
        """The longest tail of a path that exists here, since it is often another machine's."""
        parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        here, root = self.file.parent, Path(str(self.document.get("path", "")))
        tails = [Path(*parts[start:]) for start in range(len(parts))]
        candidates = [folder / tail for tail in tails for folder in (here, here / root.name)]
        candidates += [here / root / text] if parts else []
        try:
            path = next(filter(Path.exists, candidates), None)
        except (OSError, ValueError):  # no file could have such a name
            return None
        return path.resolve() if path and ".." in path.parts else path

    def _yaml_names(self) -> list[Any]:
        names = self.document.get("names")
        if isinstance(names, dict):
            numbers = list(map(str, range(len(names))))
            if set(names) != set(numbers):
                raise self._error("the classes under `names` must be numbered 0, 1, 2, ...")
            names = [names[number] for number in numbers]
        if not isinstance(names, list):
            raise self._error("`names` must list the classes")
        if self.document.get("nc", str(len(names))) != str(len(names)):
            raise self._error(f"`nc` is not the number of classes under `names`, {len(names)}")
        return names

    def _error(self, message: str) -> DataError:
        return DataError.of("bad-names", self.file, message)


def find(location: DatasetLocation) -> Layout:
    """The folders of YOLO label files and their splits; empty if there are none."""
    if location.file is not None and _is_yaml(location.file):
        location = _follow_yaml(location.file, location)
    elif location.file is not None and location.file.suffix.lower() != ".txt":
        return Layout([], {})
    groups = {folder: _label_files(folder, location) for folder in location.label_folders}
    groups = {folder: files for folder, files in groups.items() if files}
    if not any(_looks_like_yolo(file) for files in groups.values() for file in files):
        return Layout([], {})

    configs_in = cache(partial(_configs_in, location))
    sources, split_lists = [], _darknet_lists(list(groups), location)
    for folder, files in groups.items():
        config = _find_config(folder, location, configs_in)
        declared = config.split_paths() if config else []
        declared_lists: dict[str, list[Path]] = {}
        for split, path in declared:
            if path in location.tree.files(path.parent, ".txt"):
                declared_lists.setdefault(split, []).append(path)
        split_lists |= declared_lists
        for name in _folder_splits(folder, declared, location):
            read = partial(_read_folder, files, name, config, location)
            sources.append(LabelSource(folder, name, read))
    return Layout(sources, {} if _is_one_label_file(location) else split_lists)


def _is_yaml(file: Path | None) -> bool:
    return file is not None and file.suffix.lower() in _YAML_SUFFIXES


def _is_one_label_file(location: DatasetLocation) -> bool:
    return location.file is not None and not _is_yaml(location.file)


def _follow_yaml(file: Path, location: DatasetLocation) -> DatasetLocation:
    """The location of a data.yaml's dataset, whose splits may lie outside the file's folder."""
    paths = [] if location.image_root else [path for _, path in DataConfig(file).split_paths()]
    if all(path.is_relative_to(location.root) for path in paths):
        return location
    with_labels = (parent for parent in paths[0].parents if (parent / "labels").is_dir())
    root = next(with_labels, paths[0].parent)
    root = next(top for top in (root, *root.parents) if all(p.is_relative_to(top) for p in paths))
    settings = SourceSettings(names=str(location.names_file or file))
    return DatasetLocation(root, settings, location.tree)


def _label_files(folder: Path, location: DatasetLocation) -> list[Path]:
    """The folder's label files; none unless some .txt is named after an image."""
    files = location.tree.files(folder, ".txt")
    if _is_one_label_file(location):
        files = [file for file in files if file == location.file]
    paired = {file.stem for file in files if location.finder.candidates(file.stem)}
    others = {f.stem for f in files if _NOT_LABELS.fullmatch(f.stem) or canonical_split(f.stem)}
    return [f for f in files if f.stem in paired or f.stem not in others] if paired else []


def _looks_like_yolo(file: Path) -> bool:
    try:
        return bool(_ROW_START.search(read_bytes(file)[:1000].replace(b"\0", b"")))
    except DataError:
        return True  # so that the error is reported


def _find_config(
    folder: Path, location: DatasetLocation, configs_in: Callable[[Path], list[DataConfig]]
) -> DataConfig | None:
    """The config for a label folder: above it, else anywhere in the dataset, else just outside."""
    if named := location.names_file or (location.file if _is_yaml(location.file) else None):
        return DataConfig(named)
    above = [path for path in (folder, *folder.parents) if path.is_relative_to(location.root)]
    for folders in (above, location.tree.walk(location.root), location.root.parents[:2]):
        if configs := [config for searched in folders for config in configs_in(searched)]:
            longest = max(configs, key=lambda config: (len(config.names), bool(config.document)))
            for other in configs:  # the other name lists must be prefixes of it
                if other.names != longest.names[: len(other.names)]:
                    message = f"{other.file} names the classes differently; choose with --names"
                    raise DataError.of("ambiguous", longest.file, message)
            return longest
    return None


def _configs_in(location: DatasetLocation, folder: Path) -> list[DataConfig]:
    def is_config(name: str) -> bool:
        if name.lower() in _CLASS_LISTS:  # unless it holds the labels of, say, classes.jpg
            return not location.finder.candidates(name.rpartition(".")[0])
        if not name.lower().endswith(_YAML_SUFFIXES):
            return name.lower().endswith(".names")
        try:
            return name.lower().startswith("data") or "names" in DataConfig(folder / name).document
        except DataError:  # some other program's file
            return False

    return [DataConfig(folder / n) for n in location.tree.listing(folder).files if is_config(n)]


def _darknet_lists(folders: list[Path], location: DatasetLocation) -> dict[str, list[Path]]:
    """The outermost split lists above the labels: Darknet keeps train.txt beside its images."""
    top = Path(os.path.commonpath(folders))
    above = [path for path in (top, *top.parents) if path.is_relative_to(location.root)]
    lists = (find_split_lists(location.tree, path) for path in reversed(above or [location.root]))
    return next(filter(None, lists), {})


def _folder_splits(
    folder: Path, declared: list[tuple[str, Path]], location: DatasetLocation
) -> list[str | None]:
    """The splits that data.yaml puts a label folder in, or else the one that its path names."""
    splits: list[str | None] = [
        split for split, path in declared if folder.is_relative_to(_label_folder(path, location))
    ]
    from_path = split_from_path(folder, location.label_root)
    is_taken = any(canonical_split(split) == canonical_split(from_path) for split, _ in declared)
    return list(dict.fromkeys(splits)) or [None if is_taken else from_path]


def _label_folder(image_folder: Path, location: DatasetLocation) -> Path:
    """`image_folder` with its last "images" replaced by "labels", if that folder exists."""
    parts = image_folder.parts
    for depth in reversed(range(len(location.root.parts), len(parts))):
        candidate = Path(*parts[:depth], "labels", *parts[depth + 1 :])
        if parts[depth].lower() == "images" and candidate.is_dir():
            return candidate
    return image_folder


def _read_folder(
    files: list[Path], split: str | None, config: DataConfig | None, location: DatasetLocation
) -> AnnotationSet:
    annotations = [ImageAnnotation(file, file.stem, file.stem, "normalised") for file in files]
    location.finder.attach_images(annotations, files[0].parent, split)
    parsed = AnnotationSet()
    for annotation in track(annotations, "Reading labels"):
        if annotation.image is None:
            message = "it has no image, so it is skipped"
            parsed.warnings.append(annotation.problem("stray-file", message))
        else:
            _read_rows(annotation, config)
            parsed.annotations.append(annotation)
    if not _is_one_label_file(location):  # in YOLO, an image with no label file is background
        labelled = {annotation.image for annotation in annotations if annotation.image}
        parsed.annotations += [
            ImageAnnotation(image, image.name, image.stem, "normalised", image, is_implied=True)
            for image in location.tree.images(sorted({image.parent for image in labelled}))
            if image not in labelled
        ]

    if config is None:
        message = "found no data.yaml, classes.txt or obj.names, so classes go by their numbers"
        parsed.warnings.append(Problem("no-class-names", str(files[0].parent), message))
        numbers = {int(label.name) for annotation in annotations for label in annotation.labels}
        parsed.category_ids = {str(number): number for number in sorted(numbers)}
    else:
        parsed.category_ids = {name: number for number, name in enumerate(config.names)}
    return parsed


def _read_rows(annotation: ImageAnnotation, config: DataConfig | None) -> None:
    """Add the label file's rows to `annotation`, up to the first error."""
    try:
        lines = read_text(annotation.source).splitlines()
    except DataError as error:
        annotation.errors += error.problems
        return
    has_keypoints = config is not None and "kpt_shape" in config.document
    for count, line in enumerate(lines[: 2 * limits.OBJECTS_PER_IMAGE], 1):
        if words := line.partition("#")[0].split():
            try:
                corners = _parse_box(words[1:5] if has_keypoints else words[1:])
                annotation.labels.append(Label(_parse_class(words[0], config), corners))
            except ValueError as error:
                annotation.add_error("bad-label", f"line {count}: {error}")
                return
    if len(lines) > 2 * limits.OBJECTS_PER_IMAGE:
        message = f"more than the limit of {limits.OBJECTS_PER_IMAGE:,} objects"
        annotation.add_error("too-large", message)


def _parse_class(word: str, config: DataConfig | None) -> str:
    index = base.parse_number(word, "the class")
    if not index.is_integer() or not 0 <= index < limits.CLASSES:
        raise ValueError(f"the class is {word:.40}, but must be a whole number from 0")
    if config is not None and index >= len(config.names):
        known = f"{config.file.name} names only 0 to {len(config.names) - 1}"
        raise ValueError(f"the class is {word:.40}, but {known}")
    return config.names[int(index)] if config else str(int(index))


def _parse_box(words: Sequence[str]) -> Corners:
    """The box with this centre and size, or around this polygon."""
    if len(words) < 4 or len(words) % 2:
        expected = "a class and then x, y, width and height, or a polygon, with spaces between"
        raise ValueError(f"expected {expected}; found {len(words) + 1} values")
    values = [base.parse_number(word, "a coordinate") for word in words]
    if max(map(abs, values)) > _MAX_COORDINATE:
        message = "YOLO coordinates are fractions between 0 and 1, but these look like pixels"
        raise ValueError(message)
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    for split, db in splits.items():
        (out / "labels" / split).mkdir(parents=True, exist_ok=True)
        for path, size, labels in base.labelled_images(db):
            text = _encode(db.classes, path, size, labels)
            (out / "labels" / split / f"{path.stem}.txt").write_text(text, encoding="utf-8")
    folders = {name: IMAGE_FOLDER.format(split=name) for name in splits if canonical_split(name)}
    document = {**folders, "names": dict(enumerate(next(iter(splits.values())).classes))}
    write_text(out / "data.yaml", yaml.safe_dump(document, allow_unicode=True, sort_keys=False))


def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> base.LabelWriter:
    writer = base.per_image_writer(out, classes, paths, ".txt", partial(_encode, classes))
    names_file, names = out / "classes.txt", "".join(f"{name}\n" for name in classes)
    if names_file.exists() and read_text(names_file).split() != names.split():
        base.check_no_overwrite([names_file])
    write_text(names_file, names)
    return writer


def count_export_losses(db: RoiDB) -> dict[str, int]:
    return {
        "crowd objects become ordinary ones": db.objects.crowd.sum(),
        "difficult objects become ordinary ones": db.objects.difficult.sum(),
        "mask areas are left out": base.count_mask_areas(db.objects),
    }


def _encode(classes: Sequence[str], _image: Path, size: Size, labels: Iterable[Label]) -> str:
    rows = []
    for label in labels:
        box = np.divide(label.corners, (*size, *size))
        values = " ".join(f"{value:.8f}" for value in (*boxes.centres(box), *boxes.sides(box)))
        rows.append(f"{classes.index(label.name)} {values}\n")
    return "".join(rows)
