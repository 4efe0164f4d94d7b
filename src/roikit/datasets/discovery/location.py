"""The folders to search for labels and images, given the user's paths."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.finder import ImageFinder
from roikit.datasets.discovery.splits import canonical_split
from roikit.datasets.discovery.tree import FileTree
from roikit.errors import DataError
from roikit.settings.data import SourceSettings
from roikit.utils.files import StrPath

_LABEL_FOLDERS = {"annotations", "annotation", "anns", "labels", "label", "xml", "xmls"}
_LABEL_FOLDERS |= {"labeltxt"}  # DOTA's
_PART_FOLDERS = _LABEL_FOLDERS | {"images", "jpegimages", "img", "imgs", "image_2"}
_PART_FOLDERS |= {"obj", "obj_train_data"}  # Darknet's and CVAT's


class DatasetLocation:
    """A dataset's absolute paths, and the means to list its files and find its images."""

    def __init__(self, data: StrPath, settings: SourceSettings, tree: FileTree) -> None:
        given = existing_path(data)
        base = given if given.is_dir() else given.parent
        labels = existing_path(settings.labels, base) if settings.labels else given
        self.tree = tree
        self.file = None if labels.is_dir() else labels  # set if the user named one label file
        self.label_root = labels if labels.is_dir() else labels.parent
        # Images lie beside a folder such as annotations/, not in it.
        self.root = base.parent if base.name.lower() in _LABEL_FOLDERS else base
        self.image_root = existing_path(settings.images, base) if settings.images else None
        self.names_file = existing_path(settings.names, base) if settings.names else None
        self.box_format = settings.box_format
        self.finder = ImageFinder(tree, self.image_root or self.root)

    @cached_property
    def label_folders(self) -> list[Path]:
        return list(self.tree.walk(self.label_root))

    @cached_property
    def json_keys(self) -> dict[Path, frozenset[str]]:
        """The first keys of each JSON file. Several formats ask, and each file is opened once."""
        files = [file for group in self.label_files(".json").values() for file in group]
        shared: dict[frozenset[str], frozenset[str]] = {}  # per-image files have the same keys
        all_keys = map(sniffing.json_keys, files)
        return {f: shared.setdefault(keys, keys) for f, keys in zip(files, all_keys, strict=True)}

    def is_named_after_image(self, file: Path) -> bool:
        return self.finder.has_image(file.stem)

    def label_files(self, suffix: str) -> dict[Path, list[Path]]:
        """The files with `suffix` that may hold labels, by folder."""
        if self.file is not None:
            return {self.label_root: [self.file]} if self.file.suffix.lower() == suffix else {}
        return {folder: self.tree.files(folder, suffix) for folder in self.label_folders}


def dataset_root(folder: Path) -> Path:
    """The dataset that a folder such as images/train is a part of; else the folder itself."""

    root = folder
    with suppress(DataError):  # a folder above may be closed to this user
        for child, parent in zip((folder, *folder.parents), folder.parents[:3], strict=False):
            if is_part(child.name):
                files, folders = FileTree().listing(parent)
                has_labels = any(
                    name.lower().endswith((".json", ".yaml", ".yml")) for name in files
                )
                if has_labels or any(is_part(name) for name in folders if name != child.name):
                    root = parent
            elif parent.name.lower() not in _PART_FOLDERS:
                break
    return root


def is_part(folder_name: str) -> bool:
    """Whether it is named like a part of a dataset: its images, its labels or a split."""
    return folder_name.lower() in _PART_FOLDERS or canonical_split(folder_name) is not None


def existing_path(path: StrPath, base: Path | None = None) -> Path:
    """The absolute form of a path that exists in the working directory or else in `base`."""
    expanded = os.path.expanduser(path)
    for candidate in (expanded, os.path.join(base or "", expanded)):
        if os.path.exists(candidate):
            return Path(os.path.abspath(candidate))
    raise DataError.of("missing-file", path, "no such file or folder")
