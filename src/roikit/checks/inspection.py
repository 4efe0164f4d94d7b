"""Every check on one dataset, and their results together."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roikit import fitting
from roikit.checks import duplicates, findings
from roikit.checks.advice import advice
from roikit.checks.scan import Scanned, survey
from roikit.datasets import Dataset
from roikit.errors import DataError, Problem, summarise
from roikit.roidb import RoiDB
from roikit.settings.model import ModelSettings


@dataclass(frozen=True)
class Inspection:
    data: str
    db: RoiDB  # the images that can be used
    errors: list[Problem]
    warnings: list[Problem] = field(default_factory=list)
    splits: findings.Splits = field(default_factory=dict)
    model: ModelSettings | None = None  # what training would choose

    def class_counts(self, split: str | None = None) -> dict[str, int]:
        labels = self.db.objects.labels
        labels = labels[self.splits[split][self.db.image_of_each_object()]] if split else labels
        counts = np.bincount(labels, minlength=len(self.db.classes)).tolist()
        return dict(zip(self.db.classes, counts, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """What `roikit check --json` prints."""
        return {
            "errors": _as_records(self.errors),
            "warnings": _as_records(self.warnings),
            "counts": {
                "images": len(self.db),
                "objects": len(self.db.objects.labels),
                "errors": len(self.errors),
                "warnings": len(self.warnings),
                "classes": self.class_counts(),
                "splits": {name: int(members.sum()) for name, members in self.splits.items()},
            },
        }

    def __str__(self) -> str:
        counts = self.to_dict()["counts"]
        lines = [f"{self.data}: {counts['images']} images, {counts['objects']} objects"]
        for title in ("splits", "classes"):
            listed = [f"{name} {count}" for name, count in counts[title].items()]
            more = ", ..." if len(listed) > 30 else ""
            lines += [f"{title.capitalize()}: {', '.join(listed[:30])}{more}"] if listed else []
        lines += [f"Training would use: {fitting.describe(self.model)}"] if self.model else []
        for title, problems in (("Errors", self.errors), ("Warnings", self.warnings)):
            lines += ["", f"{title}: {len(problems)}", *summarise(problems).splitlines()]
        return "\n".join(lines)


def inspect(dataset: Dataset, split: str | None, given: Mapping[str, Any]) -> Inspection:
    """`given` are the training settings that the advice should assume."""
    data = os.fspath(dataset.data)
    try:
        db, label_errors = dataset.read(split)
        roles = [] if split else ["train", "val", "trainval", "test"]
        parts = {name: dataset.read(name) for name in roles if dataset.split_for(name)}
    except DataError as error:
        return Inspection(data, RoiDB.of([], [], [], []), list(error.problems))

    scanned, image_errors = survey(db)
    db = scanned.db
    errors = [
        *label_errors,
        *(own for part in parts.values() for own in part.errors),
        *image_errors,
    ]
    if not db and not errors:
        errors.append(Problem("no-labels", data, "it has no labelled images"))
    members = {name: _among(db, part.db) for name, part in parts.items()}
    model = fitting.resolve(db, given).model if (~db.objects.ignored).any() else None
    warnings = [*db.warnings, *(own for part in parts.values() for own in part.db.warnings)]
    warnings += oddities(scanned, members, data)
    warnings += advice(db, model) if model else []
    return Inspection(data, db, _distinct(errors), _distinct(warnings), members, model)


def oddities(scanned: Scanned, splits: findings.Splits, data: str) -> list[Problem]:
    db, first_copy = scanned.db, duplicates.groups(scanned)
    return [
        *findings.split_leaks(db, first_copy, splits),
        *findings.duplicate_images(db, first_copy),
        *findings.duplicate_boxes(db),
        *findings.class_typos(db),
        *findings.rare_classes(db),
        *findings.missing_classes(db, splits, data),
        *findings.many_unlabelled(db, data),
    ]


def _among(db: RoiDB, part: RoiDB) -> np.ndarray:
    paths = set(part.paths)
    return np.array([path in paths for path in db.paths], bool)


def _distinct(problems: Iterable[Problem]) -> list[Problem]:
    return list(dict.fromkeys(problems))


def _as_records(problems: Iterable[Problem]) -> list[dict[str, str]]:
    return [{"kind": own.kind, "file": own.file, "message": own.message} for own in problems]
