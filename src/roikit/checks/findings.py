"""What is odd about a dataset that loads. All of these are warnings (docs/checks.md)."""

import difflib
import itertools
import re
from collections.abc import Iterator, Mapping

import numpy as np

from roikit import boxes
from roikit.errors import Problem
from roikit.roidb import RoiDB, class_names

Splits = Mapping[str, np.ndarray]
"""For each of train, val, trainval and test that exists, (N,) bool: the images in it."""

SAME_BOX_IOU = 0.95
RARE_OBJECTS, RARE_SHARE = 10, 0.1  # fewer than this, and than that share of the commonest class
MANY_EMPTY_SHARE = 0.25
_LIKE_A_SLIP = 0.8
_MOST_CLASSES_COMPARED = 2000
_BLOCK = 512


def duplicate_boxes(db: RoiDB) -> Iterator[Problem]:
    for row in np.flatnonzero(np.diff(db.offsets) > 1).tolist():
        objects = db.objects_of(row)
        for first, second in _coinciding(objects.boxes):
            classes = dict.fromkeys(db.classes[k] for k in objects.labels[[first, second]])
            box = objects.boxes[second].tolist()
            corners = ", ".join(f"{value:g}" for value in box)
            message = f"the box ({corners}) is drawn twice, as {' and '.join(classes)}"
            yield Problem("duplicate-box", db.paths[row], message, db.paths[row], box)


def duplicate_images(db: RoiDB, first_copy: np.ndarray) -> Iterator[Problem]:
    for row in np.flatnonzero(first_copy != np.arange(len(db))):
        message = f"it shows the same picture as {db.paths[first_copy[row]]}"
        yield Problem("duplicate-image", db.paths[row], message, db.paths[row])


def split_leaks(db: RoiDB, first_copy: np.ndarray, splits: Splits) -> Iterator[Problem]:
    reported = np.zeros(len(db), bool)
    for earlier, later in itertools.combinations(splits, 2):
        if "trainval" in (earlier, later) and "test" not in (earlier, later):
            continue  # it holds train and val by design
        source = np.full(len(db), -1)
        source[first_copy[splits[earlier]]] = np.flatnonzero(splits[earlier])
        for row in np.flatnonzero(splits[later] & (source[first_copy] >= 0) & ~reported):
            twin = source[first_copy[row]]
            copy = "" if twin == row else f", as {db.paths[twin]}"
            message = f"it is in {later} and also in {earlier}{copy}, which flatters the scores"
            reported[row] = True
            yield Problem("split-leak", db.paths[row], message, db.paths[row])


def class_typos(db: RoiDB) -> Iterator[Problem]:
    counts = np.bincount(db.objects.labels, minlength=len(db.classes))
    by_use = [label for label in np.argsort(-counts, kind="stable") if counts[label]]
    commoner: dict[str, int] = {}
    for label in by_use[:_MOST_CLASSES_COMPARED]:
        own = re.sub(r"[\W_]", "", class_names.key(db.classes[label]))
        for close in difflib.get_close_matches(own, commoner, cutoff=0.6):
            meant = commoner[close]
            if _is_slip(own, close, rare=counts[label] <= counts[meant] / 4):
                pair = f"{db.classes[label]}={db.classes[meant]}"
                message = (
                    f"the class {db.classes[label]!r} ({counts[label]} objects) looks like a slip "
                    f"for {db.classes[meant]!r} ({counts[meant]}); to merge: --rename {pair!r}"
                )
                yield _at_first_object(db, label, "class-typo", message)
                break
        commoner.setdefault(own, label)


def rare_classes(db: RoiDB) -> Iterator[Problem]:
    counts = np.bincount(db.objects.labels, minlength=len(db.classes))
    rare = (counts > 0) & (counts < min(RARE_OBJECTS, RARE_SHARE * counts.max(initial=0)))
    for label in np.flatnonzero(rare).tolist():
        message = f"the class {db.classes[label]!r} has only {counts[label]} objects to learn from"
        yield _at_first_object(db, label, "rare-class", message)


def missing_classes(db: RoiDB, splits: Splits, data: str) -> Iterator[Problem]:
    used, image = np.unique(db.objects.labels), db.image_of_each_object()
    for split, members in splits.items():
        for label in np.setdiff1d(used, db.objects.labels[members[image]]):
            message = f"the class {db.classes[label]!r} has no objects in the {split} split"
            yield Problem("missing-class", data, message)


def many_unlabelled(db: RoiDB, data: str) -> Iterator[Problem]:
    left_out = sum(warning.kind == "unlabelled-image" for warning in db.warnings)
    empty, total = int((np.diff(db.offsets) == 0).sum()), len(db) + left_out
    if empty + left_out > MANY_EMPTY_SHARE * total:
        message = (
            f"of {total} images, {empty} have no objects and train as background, and {left_out} "
            "have no labels and are left out; is the labelling finished?"
        )
        yield Problem("many-unlabelled", data, message)


def _coinciding(corners: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of rows. Only boxes with near left edges are compared, which keeps crowds quick."""
    order = np.argsort(corners[:, 0], kind="stable")
    for start in range(0, len(order), _BLOCK):
        rows = order[max(start - _BLOCK, 0) : start + _BLOCK]
        same = np.triu(boxes.iou(corners[rows], corners[rows]) >= SAME_BOX_IOU, k=1)
        for second in np.flatnonzero(same.any(axis=0)):
            if start == 0 or second >= _BLOCK:
                yield rows[same[:, second].argmax()], rows[second]


def _is_slip(own: str, other: str, rare: bool) -> bool:
    """Real classes can be a letter apart too, like cat and car, so then one must be rare."""
    if own == other or f"{own}s" == other or own == f"{other}s":
        return True
    if re.sub(r"\d", "", own) == re.sub(r"\d", "", other):
        return False  # numbered classes
    similar = difflib.SequenceMatcher(None, own, other).ratio() >= _LIKE_A_SLIP
    return rare and (similar or sorted(own) == sorted(other))


def _at_first_object(db: RoiDB, label: int, kind: str, message: str) -> Problem:
    first = int(np.argmax(db.objects.labels == label))
    path = db.paths[np.searchsorted(db.offsets, first, side="right") - 1]
    return Problem(kind, path, message, path, db.objects.boxes[first].tolist())
