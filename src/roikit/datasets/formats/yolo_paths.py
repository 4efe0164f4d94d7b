"""Resolving the paths in a data.yaml. A path that exists is used; others are guessed."""

import os
import posixpath
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from roikit.datasets.discovery.finder import twin_folder
from roikit.datasets.discovery.splits import canonical_split, read_lines
from roikit.datasets.discovery.tree import FileTree
from roikit.datasets.formats.yolo_config import DataConfig
from roikit.errors import DataError, Problem


class SplitPath(NamedTuple):
    """An entry of data.yaml: a folder of images, or a text file that lists them."""

    split: str
    text: str  # as written
    path: Path
    origin: str = ""  # for a guess, the foreign folder that was taken to be the file's own
    is_doubtful: bool = False


class SplitPaths:
    """The entries of a data.yaml that lead somewhere, and warnings of those that do not."""

    def __init__(self, config: DataConfig, tree: FileTree) -> None:
        self.file, self._tree = config.file, tree
        self._root_text = _posix(str(config.document.get("path") or "."))
        self.root = self._existing(self.file.parent, self._root_text)  # `path`, if it is here
        self.entries: list[SplitPath] = []
        self.warnings: list[Problem] = []
        for split, text in config.split_texts():
            if entry := self._locate(split, text):
                self.entries.append(entry)
            elif canonical_split(split) != "test" or config.document[split] != text:
                # Roboflow names a test folder whether or not it made one.
                message = f"`{split}: {text}` does not exist, so it is passed over"
                self.warnings.append(Problem("guessed-path", str(self.file), message))
        self._check_guesses()

    @cached_property
    def image_folders(self) -> list[tuple[str | None, Path]]:
        """Each declared folder with its split, and each folder of a declared list with none."""
        folders: list[tuple[str | None, Path]] = []
        for entry in self.entries:
            if entry.path.is_dir():
                folders.append((entry.split, entry.path))
            else:
                folders += [(None, folder) for folder in self._listed_folders(entry.path)]
        return list(dict.fromkeys(folders))

    def _listed_folders(self, list_file: Path) -> list[Path]:
        """The folders of a list's images, where they exist as written."""
        texts = {posixpath.dirname(_posix(line)) for _, line in read_lines(list_file)}
        bases = (list_file.parent, self.root or self.file.parent)
        folders = []
        for text in sorted(texts - {""}):
            found = filter(None, (self._existing(base, text) for base in bases))
            folders += list(found)[:1]
        # A list from another machine speaks of the images that lie around it.
        is_outside = not list_file.is_relative_to(self.file.parent)
        return folders or ([list_file.parent] if is_outside else [])

    def _locate(self, split: str, text: str) -> SplitPath | None:
        here, written = self.file.parent, _posix(text)
        is_absolute = bool(PureWindowsPath(written).anchor)
        whole = written if is_absolute else posixpath.join(self._root_text, written)
        if path := self._existing(here, whole):
            return SplitPath(split, text, path)

        # The longest tail that exists, since the path is often another machine's.
        entry_parts = _named_parts(written)
        if self.root and (path := self._existing(self.root, "/".join(entry_parts))):
            return SplitPath(split, text, path)  # Roboflow's ../train/images
        parts = entry_parts if is_absolute else _named_parts(self._root_text) + entry_parts
        tails = {k: self._existing(here, "/".join(parts[k:])) for k in range(len(parts))}
        found = [(start, path) for start, path in tails.items() if path]
        if not found:
            return None
        start, path = found[0]
        origin = parts[start - 1] if start else ""
        entry_start = len(parts) - len(entry_parts)
        is_cut_short = not is_absolute and start > entry_start and origin != here.name
        has_rival = any(start < other <= entry_start for other, _ in found)
        leaves_root = self.root not in (None, here) and not is_absolute
        return SplitPath(split, text, path, origin, is_cut_short or has_rival or leaves_root)

    def _check_guesses(self) -> None:
        """Raise for a doubtful guess, or for guessed entries that had different root folders."""
        origins = {entry.origin or self.file.parent.name for entry in self.entries}
        for entry in self.entries:
            is_foreign = entry.origin not in ("", self.file.parent.name)
            if entry.is_doubtful or (is_foreign and len(origins) > 1):
                subject = f"`{entry.split}: {entry.text}` does not exist"
                message = f"{subject}; it may mean {entry.path}, or other images; correct the path"
                raise DataError.of("ambiguous", self.file, message)

    def _existing(self, base: Path, text: str) -> Path | None:
        with suppress(OSError, ValueError, DataError):  # no file could have such a name
            written = base / text
            path = Path(os.path.normpath(written))
            if written.exists() and not (path.exists() and path.samefile(written)):
                path = written.resolve()  # ".." led out of a linked folder
            if path.exists():
                path = self._as_local(path)
                self._tree.listing(path if path.is_dir() else path.parent)
                return path
            self._tree.listing(path)  # so that the cache notices if it comes to exist
            if path.suffix:
                self._tree.listing(path.parent)
        return None

    def _as_local(self, path: Path) -> Path:
        """`path` by way of the data.yaml's folder, if a link leads into that; else `path`."""
        here = self.file.parent
        real, real_here = path.resolve(), here.resolve()
        if path.is_relative_to(here) or not real.is_relative_to(real_here):
            return path
        return here / real.relative_to(real_here)


def label_folder(image_folder: Path) -> Path:
    """`image_folder` with its last "images" replaced by "labels", if that folder exists."""
    return twin_folder(image_folder, "images", "labels")


def _posix(text: str) -> str:
    return os.path.expanduser(text.strip().replace("\\", "/"))


def _named_parts(text: str) -> list[str]:
    return [part for part in text.split("/") if part not in ("", ".", "..")]
