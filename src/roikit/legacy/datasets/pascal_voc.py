"""PASCAL VOC devkits, and any dataset laid out like one."""

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from roikit import boxes
from roikit.datasets import classic, repair
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.tree import FileTree
from roikit.errors import DataError, Problem, RoikitError, SettingsError
from roikit.legacy import config, edits
from roikit.legacy.checkout import shown
from roikit.legacy.checkout.imdbs import ImdbDefinition
from roikit.legacy.config import Flavour, cfg
from roikit.legacy.datasets.imdb import BACKGROUND, BASE_CONFIG, Entry, Roidb, imdb, write_pickle
from roikit.legacy.datasets.voc_eval import read_annotation, voc_eval
from roikit.roidb import class_names, classic_files
from roikit.utils.console import warn, warn_about
from roikit.utils.files import StrPath, as_file_name
from roikit.utils.outputs import write_text

_STOCK = ImdbDefinition(None, "voc", "pascal_voc", [], {})


class _SortedClasses(tuple[str, ...]):
    """Classes that were found in the labels, and so are in no order that their owner chose."""


class pascal_voc(imdb):
    _definition = _STOCK  # or what the checkout's class says

    def __init__(
        self, image_set: str, year: str, devkit_path: Any = None, use_diff: bool = False
    ) -> None:
        if isinstance(devkit_path, bool):  # tf-faster-rcnn's third argument
            devkit_path, use_diff = None, devkit_path
        super().__init__(f"voc_{year}_{image_set}{'_diff' if use_diff else ''}")
        self._year, self._image_set = str(year), image_set
        devkit_path = devkit_path and os.fspath(devkit_path)
        if self._definition is _STOCK and (checkout := edits.imdbs()):
            self._definition = checkout.pascal_voc(image_set, self._year, devkit_path) or _STOCK
        edited = self._definition
        edits.tell_about(edited)
        if edited.kind != "voc":
            message = "it reads labels other than VOC's XML, with code that cannot be followed"
            raise DataError.of("bad-config", edited.file or "", message)
        if edited.classes or edited.drops_other_classes:
            self._classes = edited.classes or (BACKGROUND, *classic.PASCAL_CLASSES)

        self._devkit_path = devkit_path or os.fspath(self._get_default_path())
        data_folder = _relative(edited.data_path, edited.devkit_path) or f"VOC{year}"
        self._data_path = os.path.join(self._devkit_path, data_folder).removesuffix(f"{os.sep}.")
        extension = edited.image_ext or ".jpg"
        self._image_ext = edited.image_affixes[1] if edited.image_affixes else extension
        self._image_index = self._load_image_set_index()
        is_py = config.flavour == Flavour.PY
        self._roidb_handler = self.selective_search_roidb if is_py else self.gt_roidb
        self._salt, self._comp_id = str(uuid.uuid4()), "comp4"
        self.config = {"use_diff": use_diff or bool(edited.use_diff), **BASE_CONFIG}
        self.config |= {"matlab_eval": False, "rpn_file": None}

    @classmethod
    def from_definition(cls, name: str, definition: ImdbDefinition) -> Self:
        """The dataset that a checkout registers as `name`: `pascal_voc`, or a copy of it."""
        words = [word for word in definition.args if isinstance(word, str)]
        image_set = definition.image_set or next(iter(words), name.rpartition("_")[2])
        year = definition.year or next(filter(str.isdigit, words), "2007")
        dataset = cls.__new__(cls)
        dataset._definition = definition
        devkit_path = definition.devkit_path or next(iter(words[2:]), None)
        cls.__init__(dataset, image_set, year, devkit_path, use_diff=name.endswith("_diff"))
        is_stock_class = definition.class_name == "pascal_voc"
        dataset._name = definition.name or (dataset._name if is_stock_class else name)
        return dataset

    # Computed on first use, so a subclass that assigns its own never pays for them.
    @cached_property
    def _classes(self) -> Sequence[str]:  # type: ignore[override]
        files = FileTree().files(Path(self._annotation_file("")).parent, ".xml")
        names = {label.name for file in files for label in read_annotation(file).labels}
        return _SortedClasses((BACKGROUND, *classic.voc_classes(sorted(names))))

    @cached_property
    def _class_to_ind(self) -> dict[str, int]:
        positions = {name: class_index for class_index, name in enumerate(self.classes)}
        return self._definition.class_to_ind or positions

    @cached_property
    def _repairs(self) -> list[Problem]:
        return []

    def image_path_at(self, i: int) -> str:
        return self.image_path_from_index(self._image_index[i])

    def image_path_from_index(self, index: str) -> str:
        stem = self._prefix(self._definition.image_affixes, "JPEGImages") + index
        for suffix in (self._image_ext, self._image_ext.upper(), ".jpg", ".jpeg", ".png"):
            if os.path.exists(stem + suffix):
                return stem + suffix
        raise DataError.of("missing-image", stem + self._image_ext, "no such image")

    def gt_roidb(self) -> Roidb:
        roidb = [self._load_pascal_annotation(index) for index in self.image_index]
        warn_about(self._repairs)
        self._repairs.clear()
        return roidb

    def rpn_roidb(self) -> Roidb:
        return self._with_ground_truth(self._load_rpn_roidb)

    def selective_search_roidb(self) -> Roidb:
        return self._with_ground_truth(self._load_selective_search_roidb)

    def evaluate_detections(self, all_boxes: Any, output_dir: str | None = "output") -> None:
        self._write_voc_results_file(all_boxes)
        try:
            self._do_python_eval(output_dir or "output")
        finally:
            if self.config["cleanup"]:
                for name in self.classes[1:]:
                    os.remove(self._results_file(name))
        if self.config.get("matlab_eval"):
            warn("MATLAB is never run; the figures above follow the devkit's rules")

    def _get_default_path(self) -> str:
        return self._definition.devkit_path or os.path.join(cfg.DATA_DIR, f"VOCdevkit{self._year}")

    def _prefix(self, affixes: tuple[str, str] | None, stock_folder: str) -> str:
        """The part of a path before the image's id. A subclass may have moved `_data_path`."""
        edited = _relative(affixes and affixes[0], self._definition.data_path)
        return os.path.join(self._data_path, stock_folder + os.sep if edited is None else edited)

    def _annotation_file(self, index: str) -> str:
        affixes = self._definition.label_affixes
        return self._prefix(affixes, "Annotations") + index + (affixes[1] if affixes else ".xml")

    def _image_set_file(self) -> Path:
        edited = _relative(self._definition.image_list, self._definition.data_path)
        return Path(self._data_path, edited or f"ImageSets/Main/{self._image_set}.txt")

    def _load_image_set_index(self) -> list[str]:
        return splits.read_ids(self._image_set_file())

    def _load_pascal_annotation(self, index: str) -> Entry:
        annotation = read_annotation(self._annotation_file(index))
        index_of = {class_names.key(name): i for name, i in self._class_to_ind.items()}
        shifted = [
            label._replace(corners=tuple(np.add(label.corners, self._definition.pixel_shifts)))
            for label in annotation.labels
            if class_names.key(label.name) in index_of or not self._definition.drops_other_classes
        ]
        annotation = replace(annotation, labels=shifted)
        try:
            image = Path(self.image_path_from_index(index))
        except DataError:  # labels can be read, though not checked, without it
            _, labels = repair.repair_without_image(annotation, self._repairs)
        else:
            _, labels = repair.repair_with_image(replace(annotation, image=image), self._repairs)
        labels = [label for label in labels if self.config["use_diff"] or not label.difficult]

        for label in labels:
            if class_names.key(label.name) not in index_of:
                message = f"the class {label.name!r} is not among {', '.join(index_of)}"
                if self._definition.classes:
                    message += f", which {shown(self._definition.file)} lists"
                raise DataError.of("bad-label", annotation.source, message)
        corners = np.reshape([label.corners for label in labels], (-1, 4)).clip(min=0)
        inclusive = np.maximum(corners - classic_files.TO_EDGES, corners[:, [0, 1, 0, 1]])
        classes = [index_of[class_names.key(label.name)] for label in labels]
        return self._gt_entry(inclusive, classes, boxes.area(corners))

    def _with_ground_truth(self, load: Callable[[Roidb | None], Roidb]) -> Roidb:
        if self._image_set == "test" and self._year != "2007":  # no labels were published
            return load(None)
        gt_roidb = self.gt_roidb()
        return self.merge_roidbs(gt_roidb, load(gt_roidb))

    def _load_rpn_roidb(self, gt_roidb: Roidb | None) -> Roidb:
        if not self.config["rpn_file"]:
            raise SettingsError("the proposal method rpn needs imdb.config['rpn_file']")
        proposals = classic_files.read_rpn(self.config["rpn_file"])
        return self.create_roidb_from_box_list(proposals, gt_roidb)

    def _load_selective_search_roidb(self, gt_roidb: Roidb | None) -> Roidb:
        file = os.path.join(cfg.DATA_DIR, "selective_search_data", f"{self.name}.mat")
        proposals = classic_files.read_selective_search(file, self.config["min_size"])
        return self.create_roidb_from_box_list(proposals, gt_roidb)

    def _get_comp_id(self) -> str:
        return f"{self._comp_id}_{self._salt}" if self.config["use_salt"] else self._comp_id

    def _get_voc_results_file_template(self) -> str:
        folder = os.path.join(self._devkit_path, "results", f"VOC{self._year}", "Main")
        prefix = os.path.join(folder, f"{self._get_comp_id()}_det_{self._image_set}_")
        return _escape_braces(prefix) + "{:s}.txt"

    def _results_file(self, class_name: str) -> str:
        return self._get_voc_results_file_template().format(as_file_name(class_name))

    def _write_voc_results_file(self, all_boxes: Any) -> None:
        for class_index, name in enumerate(self.classes[1:], 1):
            lines = [
                f"{index} {score:.3f} {x1 + 1:.1f} {y1 + 1:.1f} {x2 + 1:.1f} {y2 + 1:.1f}\n"
                for index, dets in zip(self.image_index, all_boxes[class_index], strict=True)
                for x1, y1, x2, y2, score in np.asarray(dets).tolist()
            ]
            write_text(self._results_file(name), "".join(lines))

    def _do_python_eval(self, output_dir: str = "output") -> None:
        annotations = _escape_braces(self._annotation_file("\0")).replace("\0", "{:s}")
        edited = self._definition
        eleven_point = edited.use_07_metric
        if eleven_point is None:
            eleven_point = not self._year.isdigit() or int(self._year) < 2010
        # A checkout's loader may keep difficult objects while its evaluation still ignores them.
        is_asked_for = self.config["use_diff"] and (edited.scores_difficult or not edited.use_diff)
        use_diff = config.flavour.follows_tf and (is_asked_for or self.name.endswith("_diff"))
        print(f"VOC07 metric? {'Yes' if eleven_point else 'No'}")
        aps = []
        for name in self.classes[1:]:
            files = _escape_braces(self._results_file(name)), annotations, self._image_set_file()
            rec, prec, ap = voc_eval(
                *files, name, None, edited.ovthresh or 0.5, eleven_point, use_diff
            )
            aps.append(ap)
            print(f"AP for {name} = {ap:.4f}")
            curve = {"rec": rec, "prec": prec, "ap": ap}
            write_pickle(os.path.join(output_dir, f"{as_file_name(name)}_pr.pkl"), curve)
        print(f"Mean AP = {np.mean(aps):.4f}")


def unify_classes(parts: list[imdb]) -> None:
    """Give all the imdbs one class list, since a roidb's labels are only indices."""
    if len({tuple(part.classes) for part in parts}) == 1:
        return
    if not all(isinstance(part.classes, _SortedClasses) for part in parts):
        raise RoikitError(f"{' and '.join(part.name for part in parts)} have different classes")
    names = [name for part in parts for name in part.classes[1:]]
    shared = (BACKGROUND, *classic.voc_classes(names))
    for part in parts:
        part._classes = shared


def warn_if_order_is_guessed(dataset: imdb, file: StrPath) -> None:
    """Warn if `file`, which only numbers its classes, is read by an order that nobody gave."""
    names = dataset.classes[1:]
    is_guess = isinstance(dataset.classes, _SortedClasses) and names != classic.PASCAL_CLASSES
    if is_guess and len(names) > 1:
        warn(
            f"{file} does not name its classes, so they are taken in alphabetical order: "
            f"{', '.join(names)}. If it has another, run this in its checkout or give --classes"
        )


def _relative(path: str | None, folder: str | None) -> str | None:
    """`path` from inside `folder`, if it lies there; otherwise as it is."""
    if path is None or folder is None:
        return path
    return "." if path == folder else path.removeprefix(os.path.join(folder, ""))


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
