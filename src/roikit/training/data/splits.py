"""Dividing a run's images into training and validation."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roikit.checks.dataset_check import content_warnings
from roikit.checks.duplicates import first_copies
from roikit.checks.leaks import split_leaks
from roikit.checks.scan import ScannedDataset, scan
from roikit.datasets.selection import TrainingImages
from roikit.errors import RoikitError
from roikit.metrics.voc import object_counts
from roikit.roidb import RoiDB, class_names
from roikit.settings.training import Settings
from roikit.training.data import held_out
from roikit.training.data.held_out import HoldOut
from roikit.utils.console import warn, warn_about
from roikit.utils.rng import Purpose, seeded_rng


@dataclass(frozen=True)
class RunData:
    train: ScannedDataset
    val: ScannedDataset | None  # the given images, and then those held out
    hold_out: HoldOut
    num_unused: int = 0  # training images that `train_images` or `images_per_minute` leaves out

    @cached_property
    def scored(self) -> RoiDB | None:
        """The validation images, without training images and uncorrected pre-labels."""
        if self.val is None:
            return None
        is_seen = np.isin(self.val.digests, self.train.digests)
        is_fair = ~is_seen & ~self.val.db.is_prelabel
        return self.val.db[is_fair if is_fair.any() else ~self.val.db.is_prelabel]

    def with_labels(self, db: RoiDB) -> "RunData":
        """A copy with other labels for the same training images."""
        return replace(self, train=replace(self.train, db=db))

    @cached_property
    def hashes(self) -> dict[str, str]:
        """A hash of each aspect of the data, by content, so that a moved dataset is the same."""
        train, val = self.train, self.val or self.train.take(np.empty(0, int))
        aspects = {
            "classes": [np.array(train.db.classes)],
            "training images": [train.digests],
            "training labels": [train.db.offsets, *train.db.objects],
            "stored proposals": [proposals.boxes for proposals in train.db.proposals or ()],
            "validation images": [val.digests],
            "validation labels": [val.db.offsets, *val.db.objects],
        }
        return {name: _hash(arrays) for name, arrays in aspects.items()}

    def val_sample(self, settings: Settings) -> RoiDB | None:
        """The validation images, or a fixed sample of them if there are too many."""
        if not self.scored:
            return None
        order = seeded_rng(settings.run.seed, Purpose.HOLD_OUT, 1).permutation(len(self.scored))
        return self.scored[np.sort(order[: settings.run.val_images])]

    def limited_to(self, count: int, seed: int) -> "RunData":
        """A copy with a random `count` of the training images, or all for 0. Rare classes stay.

        A larger count holds the images of a smaller one.
        """
        db = self.train.db
        if not 0 < count < len(db):
            return self
        rows = np.sort(self._priority_order(seed)[:count])
        num_unused = self.num_unused + len(db) - count
        return replace(self, train=self.train.take(rows), num_unused=num_unused)

    def _priority_order(self, seed: int) -> np.ndarray:
        """(N,) rows of the training images: random, but with each class's spread over the start."""
        db = self.train.db
        order = seeded_rng(seed, Purpose.SUBSET).permutation(len(db))
        image_rows, turns = db.object_image_rows(), np.arange(len(db))
        for label in range(len(db.classes)):
            with_class = image_rows[(db.objects.labels == label) & ~db.objects.ignored]
            places = np.flatnonzero(np.isin(order, with_class))
            # Each class gets its first image at once, and then an equal part of half the turns.
            latest_turns = 2 * len(db.classes) * np.arange(len(places)) - 1
            turns[places] = np.minimum(turns[places], latest_turns)
        return order[np.argsort(turns, kind="stable")]


def prepare_data(
    images: TrainingImages, settings: Settings, hold_out: HoldOut | None = None
) -> RunData:
    """Check every image, and hold some out of each dataset that has none to validate on."""
    train = scan(images.db, settings.source.skip_bad)
    val = None if images.val is None else scan(images.val, settings.source.skip_bad)
    problems = train.db.warnings + (val.db.warnings if val else ())
    warn_about([*dict.fromkeys(problems), *content_warnings(train, {}, "the training images")])
    if not object_counts(train.db).any():
        raise RoikitError("the training images have no objects to learn from")
    if val is None or val.db.is_prelabel.all():
        return split(train, None, train.db.paths, settings, hold_out)

    known = class_names.lookup(val.db.classes, train.db.classes) >= 0
    if not object_counts(val.db)[known].any():
        raise RoikitError("the validation images have no objects of the training classes")
    _warn_of_leaks(train, val)
    return split(train, val, images.unvalidated, settings, hold_out)


def split(
    train: ScannedDataset,
    val: ScannedDataset | None,
    unvalidated: Collection[str],
    settings: Settings,
    hold_out: HoldOut | None = None,
) -> RunData:
    """The data with a share of the `unvalidated` paths held out, or else a given `hold_out`."""
    if hold_out is None:
        paths = set(unvalidated)
        is_candidate = np.array([path in paths for path in train.db.paths]) & ~train.db.is_prelabel
        inherited = held_out.inherited_provenance(settings.run.weights)
        hold_out = held_out.choose(train, is_candidate, settings.run, inherited)
    is_val = np.isin(train.digests, hold_out.validated)
    if not object_counts(train.db[is_val]).any():
        return RunData(train, val, HoldOut.none())
    held = train.take(is_val)
    is_trained_on = ~is_val & ~np.isin(train.digests, hold_out.unused)
    hold_out = hold_out._replace(validated=held.digests)
    return RunData(train.take(is_trained_on), val + held if val else held, hold_out)


def _warn_of_leaks(train: ScannedDataset, val: ScannedDataset) -> None:
    is_seen = np.isin(val.digests, train.digests)
    if is_seen.all():
        warn(f"all {len(val.db)} validation images are training images too")
        return
    both = train + val.take(~is_seen)
    is_train = np.arange(len(both.db)) < len(train.db)
    leaks = split_leaks(both, first_copies(both), {"train": is_train, "val": ~is_train})
    warn_about(list(leaks))


def _hash(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
