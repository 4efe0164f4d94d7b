"""YOLO's data.yaml and lists of class names, and which of them describes a label folder."""

import itertools
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation, is_part
from roikit.datasets.discovery.splits import canonical_split
from roikit.errors import DataError
from roikit.roidb import class_names
from roikit.utils import limits
from roikit.utils.files import read_text
from roikit.utils.yaml_files import read_yaml

# The key under which roikit repeats the entries that it wrote only because trainers need them.
PLACEHOLDERS = "placeholders"

_YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LISTS = ("classes.txt", "_darknet.labels", "labels.txt", "class_names.txt")
_NULLS = ("", "null", "None", "~")


class DataConfig:
    """A data.yaml with class names and splits, or a plain list of names such as classes.txt."""

    def __init__(self, file: Path) -> None:
        self.file = file

    @cached_property
    def document(self) -> dict[str, Any]:
        """The YAML mapping. Values stay text, or a class called `no` would become False."""
        return read_yaml(self.file, yaml.BaseLoader) if is_yaml(self.file) else {}

    @cached_property
    def names(self) -> list[str]:
        """The class names, by class number."""
        file = self.file
        names = self._yaml_names() if is_yaml(file) else read_text(file).rstrip().splitlines()
        if len(names) > limits.CLASSES:
            raise DataError.of("too-large", file, f"more than {limits.CLASSES:,} classes")
        for number, name in enumerate(names):
            if not isinstance(name, str) or not name.strip():
                raise self._error(f"class {number} has no name; a blank line shifts those after it")
        if not names:
            raise self._error("it names no classes")
        self._refuse_repeats(names)
        return [name.strip() for name in names]

    @property
    def is_unnamed(self) -> bool:
        """Whether it only counts the classes, which then go by their numbers."""
        return "nc" in self.document and not self.document.get("names")

    def split_texts(self) -> list[tuple[str, str]]:
        """(split, path as written) for each declared image folder or image list."""
        placeholders = self.document.get(PLACEHOLDERS)
        pairs = []
        for split in filter(canonical_split, self.document):
            value = self.document[split]
            if isinstance(placeholders, dict) and placeholders.get(split) == value:
                continue
            texts = value if isinstance(value, list) else [value]
            pairs += [
                (split, text) for text in texts if isinstance(text, str) and text not in _NULLS
            ]
        return pairs

    def _yaml_names(self) -> list[Any]:
        names = self.document.get("names")
        if self.is_unnamed:
            if not re.fullmatch(r"[0-9]{1,9}", count := str(self.document["nc"])):
                raise self._error("`nc` must be the number of classes")
            return list(map(str, range(min(int(count), limits.CLASSES + 1))))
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

    def _refuse_repeats(self, names: list[str]) -> None:
        numbers: dict[str, int] = {}
        for number, name in enumerate(map(class_names.normalise, names)):
            if (first := numbers.setdefault(name, number)) != number:
                advice = "name them apart, and use --rename if they are to be one class"
                if is_yaml(self.file) and f"{name} #" in read_text(self.file):
                    advice = "YAML takes what follows a # for a comment, so put the names in quotes"
                raise self._error(f"classes {first} and {number} are both {name!r}; {advice}")

    def _error(self, message: str) -> DataError:
        return DataError.of("bad-names", self.file, message)


def find_config(
    folder: Path, location: DatasetLocation, configs_in: Callable[[Path], list[DataConfig]]
) -> DataConfig | None:
    """The config for a label folder: above it, else anywhere in the dataset."""
    if is_yaml(location.file) and location.file is not None:
        return _with_names(DataConfig(location.file), location.names_file)
    if location.names_file:
        return DataConfig(location.names_file)
    above = [path for path in (folder, *folder.parents) if path.is_relative_to(location.root)]
    for folders in (above, location.tree.walk(location.root), _enclosing(location.root)):
        if configs := [config for searched in folders for config in configs_in(searched)]:
            return _choose(configs)
    return None


def _enclosing(root: Path) -> list[Path]:
    """The parents of `root` that are in its dataset, if it has a name such as train or images."""
    children = itertools.takewhile(lambda child: is_part(child.name), (root, root.parent))
    return [child.parent for child in children]


def _choose(configs: list[DataConfig]) -> DataConfig:
    """The config with the most names. The other lists of names must be prefixes of its."""
    named = [config for config in configs if not config.is_unnamed] or configs
    longest = max(named, key=lambda config: (len(config.names), bool(config.document)))
    for other in named:
        if other.names != longest.names[: len(other.names)]:
            message = f"{other.file} names the classes differently; choose with --names"
            raise DataError.of("ambiguous", longest.file, message)
    unnamed = [config for config in configs if config.is_unnamed]
    return _with_names(unnamed[0], longest.file) if unnamed and not longest.document else longest


def _with_names(config: DataConfig, names_file: Path | None) -> DataConfig:
    """A config with the splits of `config`, and the class names of another file if given."""
    if names_file is None:
        return config
    joined = DataConfig(config.file)
    joined.names = DataConfig(names_file).names
    return joined


def configs_in_folder(location: DatasetLocation, folder: Path) -> list[DataConfig]:
    def is_config(name: str) -> bool:
        if name.lower() in _CLASS_LISTS:  # unless it holds the labels of, say, classes.jpg
            return not location.finder.candidates(name.rpartition(".")[0])
        if not name.lower().endswith(_YAML_SUFFIXES):
            return name.lower().endswith(".names")
        return name.lower().startswith("data") or _describes_dataset(folder / name)

    return [DataConfig(folder / n) for n in location.tree.listing(folder).files if is_config(n)]


def _describes_dataset(file: Path) -> bool:
    """Whether a YAML file is a dataset's, not a model's or some other program's."""
    try:
        keys = set(DataConfig(file).document)
    except DataError as error:  # if it is a dataset's, the fault must be reported
        is_readable = error.problems[0].kind != "unreadable-file"
        keys = (
            set(re.findall(r"^(\w+) *:", sniffing.head(file), re.MULTILINE))
            if is_readable
            else set()
        )
    return "names" in keys or keys >= {"nc", "train"}


def is_yaml(file: Path | None) -> bool:
    return file is not None and file.suffix.lower() in _YAML_SUFFIXES
