"""A dataset on disk: its format, its splits, and the RoiDB of each split."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from roikit import boxes
from roikit.datasets import repair, unlabelled
from roikit.datasets.annotations import AnnotationSet, ImageAnnotation
from roikit.datasets.assemble import LoadResult, assemble
from roikit.datasets.cache import DatasetCache, pack, unpack
from roikit.datasets.classes import ClassList
from roikit.datasets.discovery.finder import select_listed, unlabelled_warning
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.discovery.splits import canonical_split, matching_splits
from roikit.datasets.discovery.tree import FileTree
from roikit.datasets.formats import find_layout
from roikit.datasets.formats.base import LabelSource, Layout
from roikit.datasets.unlabelled import BySplit
from roikit.errors import DataError, Problem
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.utils.cache import CacheEntry
from roikit.utils.console import listed
from roikit.utils.files import StrPath


class Dataset:
    """A folder or file of labels. Nothing is read until it is needed."""

    has_implicit_split = False  # true if `data` itself selects a split, as voc_2007_test does

    def __init__(self, data: StrPath, settings: SourceSettings) -> None:
        self.data = data
        self.settings = settings

    @cached_property
    def splits(self) -> list[str]:
        """The split names, as the dataset spells them."""
        names, _ = self._cache.get("splits", lambda: CacheEntry(self._layout.splits, {}))
        return list(names)

    def split_for(self, *split_names: str) -> str | None:
        """The first of `split_names` that the dataset has, in any spelling."""
        return next((name for name in split_names if matching_splits(name, self.splits)), None)

    def load(self, split: str | None, with_images: bool = True) -> RoiDB:
        """A split's RoiDB, or the whole dataset's. Errors are raised, unless `skip_bad` is set."""
        subject = f"the split {split}" if split else "it"
        if_empty = Problem("no-labels", str(self.data), f"{subject} has no labelled images")
        return self.read(split, with_images).usable(self.settings.skip_bad, if_empty)

    def read(self, split: str | None, with_images: bool = True) -> LoadResult:
        """Like `load`, but images with errors are left out and their errors returned."""

        def parse() -> CacheEntry:
            sources = self._layout.sources
            selected = self._select_sources(sources) if split is None else self._select_split(split)
            selected.warnings += self._layout.warnings
            classes = ClassList(self._parsed.values(), self.settings)
            return pack(assemble(selected, classes, with_images))

        return unpack(self._cache.get((split, with_images), parse))

    def place_of(self, image: str, box: Sequence[float]) -> str | None:
        """The label file and the line that gave an image's box, if its format has lines."""
        annotation = self._annotations_by_image.get(image)
        with suppress(DataError):
            labels = repair.repair_with_image(annotation, [])[1] if annotation else []
            overlaps = boxes.iou(
                np.reshape([one.corners for one in labels], (-1, 4)), np.array([box])
            )
            if annotation and labels and (line := labels[::-1][overlaps[::-1].argmax()].line):
                return f"line {line} of {annotation.source}"
        return None

    @cached_property
    def _annotations_by_image(self) -> dict[str, ImageAnnotation]:
        return {str(annotation.image): annotation for annotation in self._all_annotations}

    @cached_property
    def _location(self) -> DatasetLocation:
        return DatasetLocation(self.data, self.settings, FileTree())

    @cached_property
    def _cache(self) -> DatasetCache:
        return DatasetCache(self._location, replace(self.settings, skip_bad=False))

    @cached_property
    def _layout(self) -> Layout:
        return find_layout(self.data, self._location, self.settings.format)

    @cached_property
    def _parsed(self) -> dict[LabelSource, AnnotationSet]:
        """The annotations of all sources, whatever the split, so all splits share their classes."""
        parsed = {}
        for source in self._layout.sources:
            try:
                parsed[source] = source.read()
            except DataError as error:
                parsed[source] = AnnotationSet(errors=list(error.problems))
        return parsed

    @cached_property
    def _all_annotations(self) -> list[ImageAnnotation]:
        return [annotation for parsed in self._parsed.values() for annotation in parsed.annotations]

    def _resolve_split(self, split: str) -> list[str]:
        """The dataset's splits that `split` stands for."""
        names = matching_splits(split, self.splits)
        if not names and canonical_split(split) == "trainval" and self.split_for("train"):
            names = matching_splits("train", self.splits) + matching_splits("val", self.splits)
        if not names:
            known = [name for name in self.splits if canonical_split(name)] or self.splits
            hint = f"it has {listed(known)}" if known else "it has no splits"
            raise DataError.of("missing-split", self.data, f"there is no split {split!r}; {hint}")
        return names

    def _select_split(self, split: str) -> AnnotationSet:
        sources, split_lists, _ = self._layout
        names = self._resolve_split(split)
        # A list overrides the folder of its name, unless the dataset declares both.
        unlisted = [name for name in names if name not in split_lists]
        in_split = [s for s in sources if s.split in (names if s.is_declared else unlisted)]
        selected = self._select_sources(in_split)
        if list_files := [file for name in names for file in split_lists.get(name, [])]:
            listed = select_listed(list_files, self._all_annotations, self._location.finder)
            listed.annotations = [replace(one, listed_as="in split") for one in listed.annotations]
            selected.extend(self._settle_unlabelled(listed, {None: listed.annotations}))
            for parsed in self._parsed.values():
                selected.errors += parsed.errors
        else:
            outside = [str(source.path) for source in sources if source.split is None]
            message = "these labels belong to no split"
            selected.warnings += [Problem("outside-splits", path, message) for path in outside]
        return selected

    def _select_sources(self, sources: Sequence[LabelSource]) -> AnnotationSet:
        """The sources' annotations, with a warning for each unlabelled image beside theirs."""
        selected = AnnotationSet()
        by_split: dict[str | None, list[ImageAnnotation]] = defaultdict(list)
        for source in sources:
            selected.extend(self._parsed[source])
            by_split[source.split] += self._parsed[source].annotations
        if self._location.file is None:
            labelled = {annotation.image for annotation in self._all_annotations}
            images = [annotation.image for annotation in selected.annotations if annotation.image]
            nearby = self._location.tree.images(dict.fromkeys(image.parent for image in images))
            selected.warnings += [unlabelled_warning(f) for f in nearby if f not in labelled]
        return self._settle_unlabelled(selected, by_split)

    def _settle_unlabelled(self, selected: AnnotationSet, by_split: BySplit) -> AnnotationSet:
        """`selected`, with each image that has no label file as a background or as a warning."""
        if self.settings.unlabelled == "background":
            return unlabelled.as_backgrounds(selected, by_split, self._training_folders)
        labelled = {one.image for one in self._all_annotations if not one.is_implied}
        rule = self.settings.unlabelled
        return unlabelled.left_out(selected, by_split, labelled, rule, self._location)

    @cached_property
    def _training_folders(self) -> set[Path]:
        return {
            annotation.image.parent
            for source, parsed in self._parsed.items()
            if canonical_split(source.split) == "train"
            for annotation in parsed.annotations
            if annotation.image
        }
