"""Making a layout of a format's files: their splits, and the images that they label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, ImageAnnotation
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import canonical_split, find_split_lists, split_from_path
from roikit.datasets.formats.base import LabelSource, Layout
from roikit.errors import DataError, Problem
from roikit.utils.console import track


def with_similar_names(known: Iterable[Path], files: Iterable[Path]) -> list[Path]:
    """The `files` named like a known one, so that a split's damaged file is not passed over."""
    known = set(known)
    names = {file.name for file in known}
    split_folders = {file.parent for file in known if canonical_split(file.stem)}
    return [
        file
        for file in files
        if file.name in names or (file.parent in split_folders and canonical_split(file.stem))
    ]


def parse_files(
    files: Iterable[Path], parse: Callable[[Path], AnnotationSet]
) -> dict[Path, AnnotationSet]:
    """Each file's annotations, or else its errors: other splits may still be usable."""
    parsed = {}
    for file in files:
        try:
            parsed[file] = parse(file)
        except DataError as error:
            parsed[file] = AnnotationSet(errors=list(error.problems))
    return parsed


def file_layout(parsed: Mapping[Path, AnnotationSet], location: DatasetLocation) -> Layout:
    """The layout of files that may cover many images: a source for each split of each."""
    by_path: dict[Path, AnnotationSet] = {}
    for file, annotation_set in parsed.items():
        if not annotation_set.annotations and not annotation_set.errors:
            annotation_set.warnings.append(Problem("stray-file", str(file), "it labels no image"))
        # A file for one image goes with its folder: train_7.json is then no split.
        is_per_image = len(annotation_set.annotations) == 1 and location.is_named_after_image(file)
        first = by_path.setdefault(file.parent if is_per_image else file, annotation_set)
        if first is not annotation_set:
            first.extend(annotation_set)

    sources = []
    for path, annotation_set in by_path.items():
        folder, stem = (path.parent, path.with_suffix("")) if path in parsed else (path, path)
        path_split = split_from_path(stem, location.label_root)
        by_split = defaultdict(list)
        for annotation in annotation_set.annotations:
            by_split[annotation.split or path_split].append(annotation)
        for split, annotations in by_split.items() or [(path_split, [])]:
            part = replace(annotation_set, annotations=annotations)
            sources.append(
                LabelSource(path, split, partial(_attach, part, folder, split, location))
            )
    return with_split_lists(sources, location)


def folder_layout(
    folders: Mapping[Path, Sequence[Path]],
    read_file: Callable[[Path], ImageAnnotation],
    location: DatasetLocation,
    classes: Sequence[str] = (),
) -> Layout:
    """The layout of folders that hold a label file for each image. Any `classes` count from 1."""
    category_ids: dict[str, int | str] = {name: k for k, name in enumerate(classes, 1)}

    def read(folder: Path, split: str | None) -> AnnotationSet:
        annotations = [read_file(file) for file in track(folders[folder], "Reading labels")]
        return _attach(AnnotationSet(annotations, category_ids), folder, split, location)

    splits = {folder: split_from_path(folder, location.label_root) for folder in folders}
    sources = [LabelSource(path, name, partial(read, path, name)) for path, name in splits.items()]
    return with_split_lists(sources, location)


def _attach(
    parsed: AnnotationSet, folder: Path, split: str | None, location: DatasetLocation
) -> AnnotationSet:
    location.finder.attach_images(parsed.annotations, folder, split)
    return parsed


def with_split_lists(sources: list[LabelSource], location: DatasetLocation) -> Layout:
    """The layout of `sources`. If none has a split, lists such as train.txt may give them."""
    use_lists = sources and location.file is None and not any(source.split for source in sources)
    return Layout(sources, find_split_lists(location.tree, location.root) if use_lists else {})
