"""YOLO: a text file for each image, with a class number and a normalised box on each row."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from roikit import boxes
from roikit.datasets import unlabelled
from roikit.datasets.annotations import AnnotationSet, ImageAnnotation, Listing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import canonical_split, find_split_lists, split_from_path
from roikit.datasets.formats import base, dota, prelabel_marks, text_rows, visdrone
from roikit.datasets.formats.base import LabelledImage, LabelSource, Layout
from roikit.datasets.formats.destination import Destination, per_image_writer
from roikit.datasets.formats.yolo_config import (
    PLACEHOLDERS,
    DataConfig,
    configs_in_folder,
    find_config,
    is_yaml,
)
from roikit.datasets.formats.yolo_numbers import class_numbers
from roikit.datasets.formats.yolo_paths import SplitPath, SplitPaths, label_folder
from roikit.datasets.formats.yolo_rows import are_poses, read_rows
from roikit.errors import DataError, Problem
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.utils.console import track, warn
from roikit.utils.files import read_bytes
from roikit.utils.outputs import create_text, write_text

TITLE = "YOLO"
IMAGE_FOLDER = "images/{split}"

_NOT_LABELS = re.compile(r"classes|labels|class_names|readme.*|licen[cs]e|notes", re.IGNORECASE)
_ROW_START = re.compile(rb"^\W*\d[\d.]*([ \t,;]+-?\.?\d\S*?){4}", re.MULTILINE)


class LabelFolder(NamedTuple):
    files: list[Path]
    location: DatasetLocation  # where its images are looked for
    config: DataConfig | None


def find(location: DatasetLocation) -> Layout:
    """The folders of YOLO label files and their splits; empty if there are none."""
    if _is_one_label_file(location) and not location.label_files(".txt"):
        return Layout([], {})
    configs_in = cache(partial(configs_in_folder, location))
    config_of = partial(find_config, location=location, configs_in=configs_in)
    folders = {
        folder: LabelFolder(files, location, config_of(folder))
        for folder, files in _label_groups(location).items()
    }
    split_lists = _darknet_lists(list(folders), location) if folders else {}
    found = [folder.config for folder in folders.values()] or _lone_config(location, config_of)
    configs = {config.file: config for config in found if config}
    declared = {file: SplitPaths(config, location.tree) for file, config in configs.items()}
    followed = [paths for file, paths in declared.items() if _is_followed(file, location)]

    warnings = []
    for paths in followed:
        superseded = _superseded(folders, paths)
        message = f"{paths.file.name} has its `path` at {paths.root}, so these labels are not read"
        warnings += [Problem("outside-splits", str(folder), message) for folder in superseded]
        warnings += paths.warnings
        kept = {folder: labels for folder, labels in folders.items() if folder not in superseded}
        folders = _outside_folders(configs[paths.file], paths, location) | kept
    if not folders:
        return Layout([], {})

    sources: list[LabelSource] = []
    for folder, labels in folders.items():
        entries = declared[labels.config.file].entries if labels.config else []
        sources += _label_sources(folder, labels, entries, location)
    for paths in followed:
        sources += _background_sources(paths, list(sources), location)
    for paths in declared.values():
        split_lists = _with_declared_lists(split_lists, paths.entries)
    return Layout(sources, {} if _is_one_label_file(location) else split_lists, warnings)


def _label_sources(
    folder: Path, labels: LabelFolder, entries: list[SplitPath], location: DatasetLocation
) -> Iterator[LabelSource]:
    """A source for each split that a label folder is in."""
    declared_splits = {entry.split for entry in entries}
    for split in _folder_splits(folder, entries, location):
        is_declared = split in declared_splits
        read = cache(partial(_read_folder, labels, split, is_declared))
        yield LabelSource(folder, split, read, is_declared)


def _is_one_label_file(location: DatasetLocation) -> bool:
    return location.file is not None and not is_yaml(location.file)


def _label_groups(location: DatasetLocation) -> dict[Path, list[Path]]:
    """The label files by folder; none unless one of them has a YOLO row."""
    groups = {folder: _label_files(folder, location) for folder in location.label_folders}
    for is_row in (visdrone.is_row, dota.is_row):  # these start with numbers too
        groups = {
            k: files for k, files in groups.items() if not text_rows.start_with(files, is_row)
        }
    is_yolo = any(_looks_like_yolo(file) for files in groups.values() for file in files)
    return {folder: files for folder, files in groups.items() if files and is_yolo}


def _lone_config(
    location: DatasetLocation, config_of: Callable[[Path], DataConfig | None]
) -> list[DataConfig | None]:
    """The data.yaml of a folder with no labels of its own, since it may lead to some."""
    if is_yaml(location.file):
        return [config_of(location.root)]
    with suppress(DataError):  # it may belong to labels of another format
        if any(map(is_yaml, location.tree.files(location.root, ""))):
            config = config_of(location.root)
            if config and SplitPaths(config, location.tree).entries:
                return [config]
    return []


def _is_followed(config_file: Path, location: DatasetLocation) -> bool:
    """Whether the config defines the dataset. It does not if the user named only a part of it."""
    if location.image_root:
        return False
    is_whole = location.file is None and location.label_root == location.root
    return config_file == location.file or (is_whole and config_file.is_relative_to(location.root))


def _superseded(folders: Mapping[Path, LabelFolder], paths: SplitPaths) -> list[Path]:
    """The label folders beside a data.yaml whose `path` points to another dataset."""
    if paths.root is None or paths.root == paths.file.parent or not paths.entries:
        return []
    tops = [paths.root, *(label_folder(image_folder) for _, image_folder in paths.image_folders)]
    return [
        folder
        for folder, labels in folders.items()
        if labels.config and labels.config.file == paths.file
        if not any(map(folder.is_relative_to, tops))
    ]


def _outside_folders(
    config: DataConfig, paths: SplitPaths, location: DatasetLocation
) -> dict[Path, LabelFolder]:
    """The label folders of the entries that lead out of the folder that the user named."""
    folders = {}
    for _, image_folder in paths.image_folders:
        if not image_folder.is_relative_to(location.label_root):
            settings = SourceSettings(images=str(image_folder))
            outside = DatasetLocation(label_folder(image_folder), settings, location.tree)
            for folder, files in _label_groups(outside).items():
                folders[folder] = LabelFolder(files, outside, config)
    return folders


def _with_declared_lists(
    split_lists: dict[str, list[Path]], entries: list[SplitPath]
) -> dict[str, list[Path]]:
    """The lists that data.yaml names, and those of `split_lists` for splits that it does not."""
    declared = {canonical_split(entry.split) for entry in entries}
    lists = {k: files for k, files in split_lists.items() if canonical_split(k) not in declared}
    for entry in entries:
        if entry.path.is_file():
            lists.setdefault(entry.split, []).append(entry.path)
    return lists


def _background_sources(
    paths: SplitPaths, sources: list[LabelSource], location: DatasetLocation
) -> list[LabelSource]:
    """A source for each declared folder of images that has no label files."""

    @cache
    def labelled_folders() -> set[Path]:
        annotations = (one for source in sources for one in source.read().annotations)
        return {annotation.image.parent for annotation in annotations if annotation.image}

    def read(folder: Path, listed_as: Listing) -> AnnotationSet:
        if folder in labelled_folders():  # by label files that lie in some unusual place
            return AnnotationSet()
        message = f"{paths.file.name} lists it, but it has no label files, as if of backgrounds"
        warning = Problem("background-folder", str(folder), message)
        implied = [ImageAnnotation.implied(f, listed_as) for f in location.tree.images([folder])]
        return AnnotationSet(implied, warnings=[warning])

    # A split with no labels at all, such as a challenge's test set, is not all background.
    splits, label_folders = {None, *(s.split for s in sources)}, {s.path for s in sources}
    return [
        LabelSource(
            folder,
            split,
            partial(read, folder, "background" if folder == top else "in split"),
            is_declared=True,
        )
        for split, top in paths.image_folders
        if split in splits
        for folder in (location.tree.walk(top) if split else [top])
        if label_folder(folder) not in label_folders and location.tree.images([folder])
    ]


def _label_files(folder: Path, location: DatasetLocation) -> list[Path]:
    """The folder's label files; none unless some .txt is named after an image."""
    files = location.tree.files(folder, ".txt")
    if _is_one_label_file(location):
        files = [file for file in files if file == location.file]
    paired = {file.stem for file in files if location.is_named_after_image(file)}
    others = {f.stem for f in files if _NOT_LABELS.fullmatch(f.stem) or canonical_split(f.stem)}
    return [f for f in files if f.stem in paired or f.stem not in others] if paired else []


def _looks_like_yolo(file: Path) -> bool:
    try:
        return bool(_ROW_START.search(read_bytes(file)[:1000].replace(b"\0", b"")))
    except DataError:
        return True  # so that the error is reported


def _darknet_lists(folders: list[Path], location: DatasetLocation) -> dict[str, list[Path]]:
    """The outermost split lists above the labels: Darknet keeps train.txt beside its images."""
    top = Path(os.path.commonpath(folders))
    above = [path for path in (top, *top.parents) if path.is_relative_to(location.root)]
    lists = (find_split_lists(location.tree, path) for path in reversed(above or [location.root]))
    return next(filter(None, lists), {})


def _folder_splits(
    folder: Path, entries: list[SplitPath], location: DatasetLocation
) -> list[str | None]:
    """The splits that data.yaml puts a label folder in, or else the one that its path names."""
    splits: list[str | None] = [
        entry.split for entry in entries if folder.is_relative_to(label_folder(entry.path))
    ]
    from_path = split_from_path(folder, location.label_root)
    is_taken = any(canonical_split(e.split) == canonical_split(from_path) for e in entries)
    return list(dict.fromkeys(splits)) or [None if is_taken else from_path]


def _read_folder(labels: LabelFolder, split: str | None, is_declared: bool) -> AnnotationSet:
    files, location, config = labels
    annotations = [ImageAnnotation(file, file.stem, file.stem, "normalised") for file in files]
    location.finder.attach_images(annotations, files[0].parent, split)
    parsed, polygons = AnnotationSet(), []
    for annotation in track(annotations, "Reading labels"):
        if annotation.image is None:
            message = "it has no image, so it is skipped"
            parsed.warnings.append(annotation.problem("stray-file", message))
        else:
            polygons += read_rows(annotation, config)
            parsed.annotations.append(annotation)
    if any(annotation.is_prelabel for annotation in annotations):
        for annotation in annotations:  # an empty file has no room for the mark
            annotation.is_prelabel |= not annotation.labels
    if are_poses(polygons):
        message = "its rows look like boxes with keypoints, not polygons; say so with `kpt_shape`"
        raise DataError.of("ambiguous", files[0].parent, f"{message} in data.yaml")
    if not _is_one_label_file(location):  # an image with no label file may be background
        labelled = {annotation.image for annotation in annotations if annotation.image}
        parsed.annotations += [
            ImageAnnotation.implied(image, "in split" if is_declared else None)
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


def write_dataset(splits: Mapping[str, RoiDB], out: Path) -> None:
    for split, db in splits.items():
        (out / "labels" / split).mkdir(parents=True, exist_ok=True)
        numbers = {name: number for number, name in enumerate(db.classes)}
        for image in base.labelled_images(db):
            file = out / "labels" / split / f"{image.path.stem}.txt"
            file.write_text(_encode(numbers, image), encoding="utf-8")
    write_text(out / "data.yaml", _data_yaml(splits))


def _data_yaml(splits: Mapping[str, RoiDB]) -> str:
    """The text of data.yaml. Trainers refuse one without `train` and `val`, so it has both."""
    folders = {name: IMAGE_FOLDER.format(split=name).rstrip("/") for name in splits}
    stand_in = folders.get("train") or folders.get("trainval") or next(iter(folders.values()))
    placeholders = {name: stand_in for name in ("train", "val") if name not in folders}
    document: dict[str, object] = {k: text for k, text in folders.items() if canonical_split(k)}
    document |= placeholders | {"names": dict(enumerate(next(iter(splits.values())).classes))}
    text = yaml.safe_dump(document, allow_unicode=True, sort_keys=False)
    if placeholders:
        cause = f"data.yaml needs {' and '.join(placeholders)}, so it repeats {stand_in}"
        warn(f"{cause}; split the images before you trust another trainer's scores")
        text += (
            "# The dataset has no such splits. roikit ignores these entries until you edit them.\n"
        )
        text += yaml.safe_dump({PLACEHOLDERS: placeholders})
    return text


def labelled(out: Path, paths: Sequence[Path]) -> set[Path]:
    return Destination(out, find).with_per_image_file(paths, ".txt")


def label_writer(out: Path, classes: Sequence[str], paths: Sequence[Path]) -> base.LabelWriter:
    destination = Destination(out, find)
    numbers = class_numbers(destination, classes)
    writer = per_image_writer(destination, classes, paths, ".txt", partial(_encode, numbers))
    if paths and destination.annotations:
        for folder in {destination.label_file(path, ".txt").parent for path in paths}:
            create_text(folder / unlabelled.NOTE_NAME, unlabelled.NOTE)
    return writer


def count_export_losses(db: RoiDB) -> dict[str, int]:
    return base.count_flag_losses(db)


def _encode(numbers: Mapping[str, int], image: LabelledImage) -> str:
    """The rows of the labels whose classes have a number."""
    rows = []
    for label in image.labels:
        if label.name in numbers and not label.crowd:
            box = np.divide(label.corners, image.size * 2)
            values = " ".join(f"{value:.8f}" for value in (*boxes.centres(box), *boxes.sides(box)))
            rows.append(f"{numbers[label.name]} {values}\n")
    text = "".join(rows)
    return prelabel_marks.marked_rows(text) if image.is_prelabel else text
