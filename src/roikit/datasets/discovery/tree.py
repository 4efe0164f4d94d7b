"""Listing the folders of a dataset."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from roikit import images
from roikit.errors import DataError
from roikit.utils import limits
from roikit.utils.files import unreadable_error

# System litter, and VOC's masks, which have the same names as its photographs.
_SKIPPED_FOLDERS = {"__macosx", "__pycache__", "@eadir", "segmentationclass", "segmentationobject"}
# `roikit train .` leaves a run inside its dataset, and its curves.png is no image to label.
_RUN_FILES = {"settings.toml", "metrics.jsonl"}


class Listing(NamedTuple):
    files: list[str]
    folders: list[str]


class FileTree:
    """Directory listings without hidden files. Each folder is scanned once."""

    def __init__(self) -> None:
        self.listings: dict[Path, Listing] = {}

    def listing(self, folder: Path) -> Listing:
        """The sorted names in `folder`; none if it does not exist."""
        if folder not in self.listings:
            self.listings[folder] = self._scan(folder)
        return self.listings[folder]

    def files(self, folder: Path, suffixes: str | tuple[str, ...]) -> list[Path]:
        names = self.listing(folder).files
        return [folder / name for name in names if name.lower().endswith(suffixes)]

    def images(self, folders: Iterable[Path]) -> list[Path]:
        """The images in these folders, without those that `roikit predict` drew."""
        files = (file for folder in folders for file in self.files(folder, images.SUFFIXES))
        return [file for file in files if not file.name.endswith(images.DRAWING_SUFFIX)]

    def walk(self, folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
        """`folder` and all folders below it. Links are followed, unless they lead back up."""
        real = folder.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in ancestors):
            return
        if len(ancestors) > limits.FOLDER_DEPTH:
            message = f"folders are nested deeper than the limit of {limits.FOLDER_DEPTH}"
            raise DataError.of("too-large", folder, message)
        if ancestors and _RUN_FILES.issubset(self.listing(folder).files):
            return
        yield folder
        for name in self.listing(folder).folders:
            yield from self.walk(folder / name, (*ancestors, real))

    def _scan(self, folder: Path) -> Listing:
        try:
            with os.scandir(folder) as items:
                visible = [item for item in items if not item.name.startswith((".", "~$"))]
            # A broken link counts as a file, so that reading it reports the error.
            files = [item.name for item in visible if item.is_file() or _is_broken_link(item)]
            folders = [item.name for item in visible if item.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return Listing([], [])
        except OSError as error:
            raise unreadable_error(folder, error) from None
        kept = [name for name in folders if name.lower() not in _SKIPPED_FOLDERS]
        return Listing(sorted(files), sorted(kept))


def _is_broken_link(item: os.DirEntry[str]) -> bool:
    return item.is_symlink() and not os.path.exists(item.path)
