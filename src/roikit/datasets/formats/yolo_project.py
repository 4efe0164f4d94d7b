"""The files that describe a YOLO dataset: its class names and, in data.yaml, its splits."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from roikit.datasets.discovery.location import Site
from roikit.datasets.discovery.split_names import role
from roikit.errors import DataError
from roikit.utils import limits
from roikit.utils.files import read_text
from roikit.utils.yaml_files import read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt", "class_names.txt")


class Description:
    """One such file. YAML values stay text, or a class called `no` would become False."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @cached_property
    def document(self) -> dict[str, Any]:
        is_yaml = self.file.suffix.lower() in YAML_SUFFIXES
        return read_yaml(self.file, yaml.BaseLoader) if is_yaml else {}

    @cached_property
    def names(self) -> list[str]:
        """By class number."""
        if self.file.suffix.lower() in YAML_SUFFIXES:
            names = self._yaml_names()
        else:
            names = read_text(self.file).rstrip().splitlines()
        if len(names) > limits.CLASSES:
            raise DataError.of("too-large", self.file, f"more than {limits.CLASSES:,} classes")
        for number, name in enumerate(names):
            if not isinstance(name, str) or not name.strip():
                raise self._fault(f"class {number} has no name; a blank line shifts those after it")
        if not names:
            raise self._fault("it names no classes")
        return [name.strip() for name in names]

    def splits(self) -> Iterator[tuple[str, Path]]:
        """Each split's image folders and image lists, as far as they are here."""
        for split, written in self.document.items():
            for own in written if isinstance(written, list) else [written]:
                if role(split) and isinstance(own, str) and (found := self._located(own)):
                    yield split, found

    def _located(self, written: str) -> Path | None:
        """Paths were often right on another machine only, so the longest end that exists wins."""
        parts = [
            part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")
        ]
        here, root = self.file.parent, Path(str(self.document.get("path", "")))
        ends = [Path(*parts[start:]) for start in range(len(parts))]
        options = [base / end for end in ends for base in (here, here / root.name)]
        options += [here / root / written] if parts else []
        try:
            found = next(filter(Path.exists, options), None)
        except (OSError, ValueError):  # no file could have such a name
            return None
        return found.resolve() if found and ".." in found.parts else found

    def _yaml_names(self) -> list[Any]:
        names = self.document.get("names")
        if isinstance(names, dict):
            numbers = list(map(str, range(len(names))))
            if set(names) != set(numbers):
                raise self._fault("the classes under `names` must be numbered 0, 1, 2, ...")
            names = [names[number] for number in numbers]
        if not isinstance(names, list):
            raise self._fault("`names` must list the classes")
        if self.document.get("nc", str(len(names))) != str(len(names)):
            raise self._fault(f"`nc` is not the number of classes under `names`, {len(names)}")
        return names

    def _fault(self, message: str) -> DataError:
        return DataError.of("bad-names", self.file, message)


class Project:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._by_folder: dict[Path, list[Description]] = {}

    def description_for(self, labels: Path) -> Description | None:
        """From the folders above the labels, else any folder, else just above the dataset."""
        site = self._site
        if chosen := site.names or (site.file if is_yaml(site.file) else None):
            return Description(chosen)
        above = [own for own in (labels, *labels.parents) if own.is_relative_to(site.home)]
        for folders in (above, site.tree.walk(site.home), site.home.parents[:2]):
            if found := [own for folder in folders for own in self._in(folder)]:
                return _agreed(found)
        return None

    def _in(self, folder: Path) -> list[Description]:
        if folder not in self._by_folder:
            names = self._site.tree.listing(folder).files
            self._by_folder[folder] = [
                Description(folder / name) for name in names if self._describes(folder, name)
            ]
        return self._by_folder[folder]

    def _describes(self, folder: Path, name: str) -> bool:
        if name.lower().endswith(YAML_SUFFIXES):
            return name.lower().startswith("data") or _mentions_names(folder / name)
        if name.lower() in _NAME_LISTS:
            return not self._site.finder.index.best(name.rpartition(".")[0])
        return name.lower().endswith(".names")


def is_yaml(file: Path | None) -> bool:
    return file is not None and file.suffix.lower() in YAML_SUFFIXES


def _mentions_names(file: Path) -> bool:
    try:
        return "names" in Description(file).document
    except DataError:  # some other program's file
        return False


def _agreed(found: list[Description]) -> Description:
    """The one with most names, if the others only stop earlier."""
    fullest = max(found, key=lambda own: (len(own.names), bool(own.document)))
    for other in found:
        if other.names != fullest.names[: len(other.names)]:
            message = f"{other.file} names the classes differently; choose with --names"
            raise DataError.of("ambiguous", fullest.file, message)
    return fullest
