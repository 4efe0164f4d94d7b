"""The datasets that a checkout registers and defines, as values for our own loader."""

import ast
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roikit.datasets.classic import PASCAL_CLASSES
from roikit.errors import DataError
from roikit.legacy.checkout import loader_code
from roikit.legacy.checkout.symbols import Function, Instance, Scope, Unknown
from roikit.legacy.checkout.values import Reader

# What the stock classes assign, for checkouts that lack their files.
_STAND_INS = {
    "imdb": """
class imdb:
    def __init__(self, name, classes=()):
        self._name = name
        if classes:
            self._classes = classes
    @property
    def name(self): return self._name
    @property
    def classes(self): return self._classes
    @property
    def num_classes(self): return len(self.classes)
""",
    "pascal_voc": """
class pascal_voc(imdb):
    def __init__(self, image_set, year, devkit_path=None, use_diff=False):
        self._image_set, self._year, self.config = image_set, year, {"use_diff": use_diff}
        self._devkit_path = devkit_path or self._get_default_path()
        self._data_path = os.path.join(self._devkit_path, "VOC" + year)
    def _get_default_path(self): return os.path.join(cfg.DATA_DIR, "VOCdevkit" + self._year)
""",
    "coco": """
class coco(imdb):
    def __init__(self, image_set, year): self._image_set, self._year = image_set, year
""",
}
_INDEX = "\0"  # stands for an image's id in the paths that are worked out
_VOC_EVAL_POSITIONS = {
    "annopath": 1,
    "imagesetfile": 2,
    "ovthresh": 5,
    "use_07_metric": 6,
    "use_diff": 7,
}


@dataclass
class ImdbDefinition:
    """The values that a dataset's class sets. None stands for the stock class's value."""

    file: Path | None
    kind: str  # "voc", "coco", or "other" if only its own code can read the labels
    class_name: str
    args: list[Any]
    kwargs: dict[str, Any]
    name: str | None = None
    image_set: str | None = None
    year: str | None = None
    classes: tuple[str, ...] | None = None  # with the background
    class_to_ind: dict[str, int] | None = None  # if it is not each class's position
    devkit_path: str | None = None
    data_path: str | None = None  # for COCO, the folder of images
    image_list: str | None = None
    label_file: str | None = None  # COCO's
    image_affixes: tuple[str, str] | None = None  # the path before and after an image's id
    label_affixes: tuple[str, str] | None = None
    image_ext: str | None = None
    use_diff: bool | None = None
    drops_other_classes: bool = False
    pixel_shifts: tuple[float, ...] = (0, 0, 0, 0)  # of each corner, from the stock loader's
    scores_difficult: bool = False
    ovthresh: float | None = None
    use_07_metric: bool | None = None
    unfollowed: list[str] = field(default_factory=list)  # each names a file and a line


class Imdbs:
    """A checkout's `lib/datasets`, under the config `cfg`."""

    def __init__(self, root: Path, cfg: dict[str, Any]) -> None:
        self.factory = root / "lib/datasets/factory.py"
        self._root, self._reader = root, Reader(root, cfg, _STAND_INS)

    def registered(self) -> dict[str, Any]:
        if not self.factory.is_file():
            return {}
        sets = self._reader.module(self.factory).names.get("__sets")
        return sets if isinstance(sets, dict) else {}

    def unread_registrations(self) -> list[Unknown]:
        """The lines of the factory that may register more."""
        self.registered()
        return [line for line in self._reader.skipped if line.file == self.factory]

    def named(self, name: str) -> ImdbDefinition | None:
        """The dataset that is registered under `name`, if any."""
        names = self._reader.module(self.factory).names if self.factory.is_file() else {}
        instance = self._reader.call(names.get("get_imdb"), name)  # some register names in there
        if not isinstance(instance, Instance):
            if name not in self.registered():
                return None
            maker = self.registered()[name]
            instance = maker if isinstance(maker, Instance) else self._reader.call(maker)
        if not isinstance(instance, Instance):
            where = f" (see {instance})" if isinstance(instance, Unknown) else ""
            message = f"what it registers as {name} cannot be told without running it{where}"
            raise DataError.of("bad-config", self.factory, message)
        return _Definer(self._reader, self._root, instance).definition()

    def pascal_voc(self, image_set: str, year: str, devkit_path: Any) -> ImdbDefinition | None:
        """The checkout's own `pascal_voc` for these arguments, if it has that file."""
        file = self._root / "lib/datasets/pascal_voc.py"
        if not file.is_file():
            return None
        cls = self._reader.module(file).names.get("pascal_voc")
        instance = self._reader.call(cls, image_set, year, devkit_path=devkit_path)
        if not isinstance(instance, Instance):
            raise DataError.of("bad-config", file, "it defines no class pascal_voc")
        return _Definer(self._reader, self._root, instance).definition()


class _Definer:
    """Reads a definition off an instance whose constructor has been followed."""

    def __init__(self, reader: Reader, root: Path, instance: Instance) -> None:
        self._reader, self._root, self._instance = reader, root, instance
        self._unfollowed: list[str] = []
        files = (cls.scope.file for cls in instance.cls.lineage())
        self._file = next(filter(Path.is_absolute, files), None)

    def definition(self) -> ImdbDefinition:
        instance, loader = self._instance, self._label_loader()
        kind = self._kind(loader)
        found = ImdbDefinition(self._file, kind, instance.cls.name, instance.args, instance.kwargs)
        found.unfollowed = self._unfollowed
        if kind == "other":
            found.classes = self._classes() if self._is_known("_classes") else None
            return found
        found.name, found.image_set, found.year = map(self._text, ("_name", "_image_set", "_year"))
        if kind == "coco":
            image = self._result("image_path_from_index", 1)
            found.data_path = self._path(os.path.dirname(image)) if type(image) is str else None
            found.label_file = self._path(self._result("_get_ann_file"))
            found.classes = self._classes() if self._is_known("_classes") else None
            return found

        found.classes = self._classes()
        found.class_to_ind = self._class_numbers(
            found.classes or ("__background__", *PASCAL_CLASSES)
        )
        if builder := self._method("gt_roidb"):
            self._look_for_edits(builder)
        found.image_affixes = self._affixes(self._result("image_path_from_index", _INDEX))
        found.devkit_path = self._path(self._member("_devkit_path"))
        found.data_path = self._path(self._member("_data_path"))
        extension = self._member("_image_ext")
        found.image_ext = extension if isinstance(extension, str) else None
        if isinstance(config := self._member("config"), dict):
            found.use_diff = self._constant(config.get("use_diff"), bool)
        if lister := self._method("_load_image_set_index"):
            found.image_list = self._path(self._argument(lister, "open", 0))
            self._look_for_edits(lister, loader_code.reworks_a_list)
            if found.image_list is None:
                self._unfollowed.append(f"{_place(lister)}: how it lists the images")
        if loader:
            self._read_loader(loader, found)
        if scorer := self._method("_do_python_eval"):
            self._read_scorer(scorer, found)
        return found

    def _kind(self, loader: Function | None) -> str:
        names = [cls.name for cls in self._instance.cls.lineage()]
        if "coco" in names or (loader and "iscrowd" in loader_code.constants(loader.node)):
            return "coco"
        if loader:
            reads_other = re.search(
                r"(open|load|loadmat|loadtxt|read\w*)\(", ast.unparse(loader.node)
            )
            is_edited_voc = "pascal_voc" in names and not reads_other
            return "voc" if loader_code.reads_corners(loader) or is_edited_voc else "other"
        return "voc" if "pascal_voc" in names or not self._method("gt_roidb") else "other"

    def _label_loader(self) -> Function | None:
        """The method that reads one image's labels: copies of `pascal_voc` often rename it."""
        caller = self._method("gt_roidb")
        called = [node.attr for node in loader_code.walk(caller) if isinstance(node, ast.Attribute)]
        defined = [name for cls in self._instance.cls.lineage() for name in cls.scope.names]
        names = (name for name in (*called, *defined) if re.search("load.*(annot|label)", name))
        return next(filter(None, map(self._method, names)), None)

    def _classes(self) -> tuple[str, ...] | None:
        user_classes = [cls for cls in self._instance.cls.lineage() if cls.scope.file.is_absolute()]
        classes = self._reader.member(self._instance, "classes", user_classes)  # as a property
        classes = classes or self._member("_classes")
        if classes is None or classes == ():
            return None
        file = self._file or self._root
        if isinstance(classes, Unknown):
            message = f"line {classes.line}: the classes cannot be told without running it"
            raise DataError.of("bad-config", classes.file, f"{message}; list their names there")
        if not (isinstance(classes, list | tuple) and all(type(name) is str for name in classes)):
            raise DataError.of("bad-config", file, "its _classes is not a list of names")
        if len(classes) < 2 or len(set(classes)) < len(classes):
            message = "its _classes must be the background and then each class, once"
            raise DataError.of("bad-config", file, message)
        if len({name.lower() for name in classes}) < len(classes):
            message = "class names that differ only in case are not supported; rename one of them"
            raise DataError.of("bad-config", file, message)
        return None if tuple(classes[1:]) == PASCAL_CLASSES else tuple(classes)

    def _class_numbers(self, classes: tuple[str, ...]) -> dict[str, int] | None:
        """`_class_to_ind`, if it has been edited to merge, reorder or rename classes."""
        numbers = self._member("_class_to_ind")
        if numbers is None:
            return None
        if not (
            isinstance(numbers, dict) and all(n in range(len(classes)) for n in numbers.values())
        ):
            self._unfollowed.append(f"{self._file}: its _class_to_ind")
            return None
        by_name = {str(name).lower(): number for name, number in numbers.items() if number}
        is_stock = by_name == {name.lower(): number for number, name in enumerate(classes[1:], 1)}
        return None if is_stock else numbers

    def _read_scorer(self, scorer: Function, found: ImdbDefinition) -> None:
        given = {
            name: self._argument(scorer, "voc_eval", position, name)
            for name, position in _VOC_EVAL_POSITIONS.items()
        }
        found.ovthresh = self._constant(given["ovthresh"], float)
        found.use_07_metric = self._constant(given["use_07_metric"], bool)
        found.scores_difficult = given["use_diff"] is True
        # Ours scores against the labels and the list that it loads.
        labels = found.label_affixes and "{}".join(found.label_affixes)
        loaded = {"annopath": labels, "imagesetfile": found.image_list}
        for name, value in given.items():
            path = loaded.get(name)
            if path and isinstance(value, str):
                scored = self._root / re.sub(r"\{[0:s]*\}", "{}", value)
                is_followed = os.path.normpath(scored) == os.path.normpath(path)
            else:
                is_followed = not isinstance(value, Unknown)
            if not is_followed:
                self._unfollowed.append(f"{_place(scorer)}: the {name} that it gives voc_eval")

    def _read_loader(self, loader: Function, found: ImdbDefinition) -> None:
        if not loader_code.reads_corners(loader):
            self._unfollowed.append(f"{_place(loader)}: what it changes in the labels")
            return
        found.label_affixes = self._affixes(self._argument(loader, "parse", 0))
        if not loader_code.leaves_out_difficult(loader):
            found.use_diff = True
        elif "use_diff" not in loader_code.constants(loader.node):
            found.use_diff = False
        found.drops_other_classes = loader_code.drops_other_classes(loader)
        if "name" not in loader_code.constants(loader.node):
            self._unfollowed.append(f"{_place(loader)}: its leaving out of the objects' names")
        found.pixel_shifts = loader_code.pixel_shifts(loader)
        self._look_for_edits(loader)

    def _look_for_edits(self, method: Function, *signs: Callable[[ast.AST], bool]) -> None:
        for line in loader_code.edited_lines(method, *signs):
            self._unfollowed.append(f"{Unknown(method.scope.file, line)}: an edit to {method.name}")

    def _member(self, name: str) -> Any:
        return self._reader.member(self._instance, name)

    def _is_known(self, name: str) -> bool:
        return not isinstance(self._member(name), Unknown)

    def _method(self, name: str) -> Function | None:
        return method if isinstance(method := self._member(name), Function) else None

    def _result(self, name: str, *args: Any) -> Any:
        return self._reader.call(method, *args) if (method := self._method(name)) else None

    def _argument(self, method: Function, callee: str, *places: int | str) -> Any:
        """An argument that `method` passes to a function, by position or by keyword."""
        scope: Scope = self._reader.variables(method, _INDEX)
        for node in loader_code.walk(method):
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == callee:
                given: dict[Any, ast.expr] = dict(enumerate(node.args))
                given |= {keyword.arg: keyword.value for keyword in node.keywords}
                passed = (given[place] for place in places if place in given)
                return next((self._reader.value(value, scope) for value in passed), None)
        return None

    def _constant(self, value: Any, kind: type) -> Any:
        return kind(value) if isinstance(value, int | float) else None

    def _text(self, name: str) -> str | None:
        return str(value) if isinstance(value := self._member(name), str | int) else None

    def _path(self, value: Any) -> str | None:
        note = f"{value}: a path that only running it would tell"
        if isinstance(value, Unknown) and note not in self._unfollowed:
            self._unfollowed.append(note)
        return os.path.join(self._root, value) if isinstance(value, str) else None

    def _affixes(self, value: Any) -> tuple[str, str] | None:
        before, index, after = (self._path(value) or "").rpartition(_INDEX)
        return (before, after) if index else None


def _place(method: Function) -> Unknown:
    return Unknown(method.scope.file, method.node.lineno)
