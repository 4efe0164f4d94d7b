"""Running all the checks on one dataset."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from roikit import fitting
from roikit.checks import duplicates, findings
from roikit.checks.advice import settings_warnings
from roikit.checks.leaks import split_leaks
from roikit.checks.scan import ScannedDataset, scan_with_errors
from roikit.datasets import Dataset, open_dataset
from roikit.datasets.assemble import LoadResult
from roikit.errors import DataError, Problem, SettingsError, summarise
from roikit.fitting.budget import Device
from roikit.metrics.tables import counted
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.settings.options import make_section
from roikit.settings.training import Settings
from roikit.utils.console import listed
from roikit.utils.files import StrPath

Planner = Callable[[ScannedDataset, bool], Settings]
"""What training would choose, from its images and whether there are others to validate on."""


@dataclass(frozen=True)
class CheckResult:
    dataset_path: str
    db: RoiDB  # the images that can be used
    errors: list[Problem]
    warnings: list[Problem] = field(default_factory=list)
    splits: findings.SplitMasks = field(default_factory=dict)
    settings: Settings | None = None  # what training would choose

    def __iter__(self) -> Iterator[Problem]:
        return iter(self.errors + self.warnings)

    def class_counts(self, split: str | None = None) -> dict[str, int]:
        """The number of objects of each class, in one split or in all."""
        labels = self.db.objects.labels
        labels = labels[self.splits[split][self.db.object_image_rows()]] if split else labels
        counts = np.bincount(labels, minlength=len(self.db.classes)).tolist()
        return dict(zip(self.db.classes, counts, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """The result as `roikit check --json` prints it."""
        return {
            "errors": _to_json(self.errors),
            "warnings": _to_json(self.warnings),
            "counts": {
                "images": len(self.db),
                "objects": len(self.db.objects.labels),
                "errors": len(self.errors),
                "warnings": len(self.warnings),
                "classes": self.class_counts(),
                "splits": {name: int(mask.sum()) for name, mask in self.splits.items()},
            },
        }

    def __str__(self) -> str:
        counts = self.to_dict()["counts"]
        size = f"{counted(counts['images'], 'image')}, {counted(counts['objects'], 'object')}"
        lines = [f"{self.dataset_path}: {size}"]
        for title in ("splits", "classes"):
            if entries := [f"{name} {count}" for name, count in counts[title].items()]:
                lines.append(f"{title.capitalize()}: {listed(entries, most=30)}")
        if self.settings:
            preset = f"preset {self.settings.run.preset}"
            lines.append(f"Training would use: {preset}, {fitting.describe(self.settings)}")
        for title, problems in (("Errors", self.errors), ("Warnings", self.warnings)):
            lines += ["", f"{title}: {len(problems)}", *summarise(problems).splitlines()]
        return "\n".join(lines)


def check(data: RoiDB | StrPath, split: str | None = None, **settings: Any) -> CheckResult:
    """The errors and warnings of a table, or of a dataset's path as `roikit.load` would read it."""
    if not isinstance(data, RoiDB):
        dataset = open_dataset(data, make_section(SourceSettings, settings))
        return check_dataset(dataset, split, _default_plan)
    if split or settings:
        raise SettingsError("a split and settings say how a dataset is read; give them to load")
    return _check_loaded("the dataset", LoadResult(data, ()), {}, _default_plan)


def _default_plan(train: ScannedDataset, _has_val: bool) -> Settings:
    """The settings of a default run on a CPU, found without torch."""
    preset, _ = fitting.choose_preset(train.db, {}, Device())
    return fitting.resolve(train.db, {"preset": preset})


def check_dataset(dataset: Dataset, split: str | None, plan: Planner) -> CheckResult:
    """Every error and warning of a dataset, were it trained with the settings from `plan`."""
    dataset_path = os.fspath(dataset.data)
    try:
        whole = dataset.read(split)
        split_names = [] if split else ["train", "val", "trainval", "test"]
        splits = {name: dataset.read(name) for name in split_names if dataset.split_for(name)}
    except DataError as error:
        return CheckResult(dataset_path, RoiDB.of([], [], [], []), list(error.problems))
    result = _check_loaded(dataset_path, whole, splits, plan)
    return replace(result, warnings=[_with_place(warning, dataset) for warning in result.warnings])


def _with_place(problem: Problem, dataset: Dataset) -> Problem:
    """A finding about one of an image's boxes, with the line of the label file that holds it."""
    if not problem.box or problem.kind not in ("duplicate-box", "class-typo", "rare-class"):
        return problem
    place = dataset.place_of(problem.file, problem.box)
    return replace(problem, message=f"{place}: {problem.message}") if place else problem


def _check_loaded(
    dataset_path: str, whole: LoadResult, splits: dict[str, LoadResult], plan: Planner
) -> CheckResult:
    scanned, image_errors = scan_with_errors(whole.db)
    db = scanned.db
    errors, warnings, masks = list(whole.errors), list(db.warnings), {}
    for name, (split_db, split_errors) in splits.items():
        errors += split_errors
        warnings += split_db.warnings
        split_paths = set(split_db.paths)
        masks[name] = np.array([path in split_paths for path in db.paths], bool)
    errors += image_errors
    if not db and not errors:
        errors.append(Problem("no-labels", dataset_path, "it has no labelled images"))
    settings = _training_settings(scanned, masks, plan)
    warnings += content_warnings(scanned, masks, dataset_path)
    warnings += settings_warnings(db, settings.model) if settings else []
    errors, warnings = list(dict.fromkeys(errors)), list(dict.fromkeys(warnings))
    return CheckResult(dataset_path, db, errors, warnings, masks, settings)


def _training_settings(
    scanned: ScannedDataset, splits: findings.SplitMasks, plan: Planner
) -> Settings | None:
    """The settings for the training split, or None if it has no objects to learn from."""
    is_train = splits.get("train", splits.get("trainval", np.ones(len(scanned.db), bool)))
    train = scanned if is_train.all() else scanned.take(is_train)
    has_val = "val" in splits and not (splits["val"] & is_train).any()
    return None if train.db.objects.ignored.all() else plan(train, has_val)


def content_warnings(
    scanned: ScannedDataset, splits: findings.SplitMasks, dataset_path: str
) -> list[Problem]:
    """The warnings about duplicates, classes and splits, which hold under any settings."""
    db, first_copy = scanned.db, duplicates.first_copies(scanned)
    return [
        *split_leaks(scanned, first_copy, splits),
        *findings.duplicate_images(db, first_copy),
        *findings.duplicate_boxes(db),
        *findings.class_typos(db),
        *findings.rare_classes(db),
        *findings.missing_classes(db, splits, dataset_path),
        *findings.many_unlabelled(db, dataset_path),
    ]


def _to_json(problems: Iterable[Problem]) -> list[dict[str, str]]:
    keys = ("kind", "file", "message")
    return [{key: getattr(problem, key) for key in keys} for problem in problems]
