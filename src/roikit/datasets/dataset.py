"""A dataset on disk: its format, its splits, and the table of each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from roikit import images
from roikit.datasets.annotations import Contents, Layout, Part
from roikit.datasets.assemble import Reading, assemble
from roikit.datasets.cache import Memory, packed, unpacked
from roikit.datasets.classes import ClassList
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.location import Site
from roikit.datasets.discovery.split_names import role
from roikit.datasets.discovery.tree import Tree
from roikit.datasets.formats import coco, voc, yolo
from roikit.errors import DataError, Problem
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.utils.cache import Cached
from roikit.utils.files import StrPath

_FINDERS = {"voc": voc.find, "coco": coco.find, "yolo": yolo.find}


class Dataset:
    names_its_split = False

    def __init__(self, data: StrPath, settings: SourceSettings) -> None:
        self.data = data
        self._settings = settings

    @cached_property
    def splits(self) -> list[str]:
        return self._memory.recall("splits", lambda: Cached(self._layout.splits, {})).facts

    def split_for(self, *roles: str) -> str | None:
        """The first of "train", "val", "test" or "trainval" that the dataset has."""
        return next((name for name in roles if splits.matching(name, self.splits)), None)

    def load(self, split: str | None, with_images: bool = True) -> RoiDB:
        db, errors = self.read(split, with_images)
        if errors and not (self._settings.skip_bad and len(db)):
            raise DataError(errors)
        if len(db) == 0:
            where = f"the split {split}" if split else "it"
            raise DataError.of("no-labels", self.data, f"{where} has no labelled images")
        return replace(db, warnings=db.warnings + errors)

    def read(self, split: str | None, with_images: bool = True) -> Reading:
        """Like `load`, but the images with errors are set aside instead of raised."""

        def afresh() -> Cached:
            chosen = self._of_parts(self._layout.parts) if split is None else self._of_split(split)
            return packed(assemble(chosen, self._classes, with_images))

        return unpacked(self._memory.recall((split, with_images), afresh))

    @cached_property
    def _site(self) -> Site:
        return Site(self.data, self._settings, Tree())

    @cached_property
    def _memory(self) -> Memory:
        return Memory(self._site, replace(self._settings, skip_bad=False))

    @cached_property
    def _layout(self) -> Layout:
        wanted = [self._settings.format] if self._settings.format else list(_FINDERS)
        layouts = {name: _FINDERS[name](self._site) for name in wanted}
        found = {name: layout for name, layout in layouts.items() if layout.parts}
        if not found:
            kinds = wanted[0].upper() if len(wanted) == 1 else "VOC, COCO or YOLO"
            raise DataError.of("no-labels", self.data, f"found no {kinds} labels there")
        if len(found) > 1:
            readings = [f"{name.upper()} ({own.parts[0].origin})" for name, own in found.items()]
            message = f"it can be read as {' or '.join(readings)}; choose with --format"
            raise DataError.of("ambiguous", self.data, message)
        return next(iter(found.values()))

    @cached_property
    def _contents(self) -> dict[Part, Contents]:
        """Every part is read, whichever split is wanted, so all splits get the same classes."""
        contents = {}
        for part in self._layout.parts:
            try:
                contents[part] = part.read()
            except DataError as error:
                contents[part] = Contents(errors=list(error.problems))
        return contents

    @cached_property
    def _classes(self) -> ClassList:
        return ClassList(self._contents.values(), self._settings)

    def _of_split(self, split: str) -> Contents:
        layout = self._layout
        names = splits.matching(split, self.splits)
        if not names and role(split) == "trainval" and self.split_for("train"):
            names = splits.matching("train", self.splits) + splits.matching("val", self.splits)
        if not names:
            plain = [name for name in self.splits if role(name)] or self.splits
            known = f"it has {', '.join(plain[:12])}" if plain else "it has no splits"
            raise DataError.of("missing-split", self.data, f"there is no split {split!r}; {known}")

        unlisted = [name for name in names if name not in layout.lists]
        chosen = self._of_parts([part for part in layout.parts if part.split in unlisted])
        if files := [file for name in names for file in layout.lists.get(name, [])]:
            entries = [entry for own in self._contents.values() for entry in own.entries]
            chosen.extend(splits.select(files, entries, self._site.finder))
            chosen.errors += [error for own in self._contents.values() for error in own.errors]
        else:
            chosen.warnings += [
                Problem("outside-splits", str(part.origin), "these labels belong to no split")
                for part in layout.parts
                if part.split is None
            ]
        return chosen

    def _of_parts(self, parts: Sequence[Part]) -> Contents:
        chosen = Contents()
        for part in parts:
            chosen.extend(self._contents[part])
        if self._site.file is None:
            labelled = {entry.image for own in self._contents.values() for entry in own.entries}
            folders = dict.fromkeys(entry.image.parent for entry in chosen.entries if entry.image)
            beside = [f for own in folders for f in self._site.tree.files(own, images.SUFFIXES)]
            chosen.warnings += [splits.left_out(file) for file in beside if file not in labelled]
        return chosen
