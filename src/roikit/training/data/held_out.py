"""Choosing the validation images. An image stays in training or validation as a dataset grows."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from roikit.checks.related import Relations
from roikit.checks.scan import ScannedDataset
from roikit.inference.model_file import FILE_NAME
from roikit.metrics.voc import object_counts
from roikit.overlaps import components
from roikit.roidb import RoiDB
from roikit.roidb.provenance import DIGEST_FIELDS, Provenance
from roikit.settings.training import RunSettings
from roikit.utils.rng import Purpose, seeded_rng

MAX_HELD_OUT = 500
_LARGEST_GROUP = 2.5  # as a multiple of the images that are wanted
_SMALL_GROUP = 8  # images, which stay together however few are wanted
_GAP_SHARE = 0.1  # of a held-out stretch of video, on either side of it


class HoldOut(NamedTuple):
    """The digests of the images that are taken from the training data."""

    validated: np.ndarray
    unused: np.ndarray  # too similar to those to be trained on: adjacent frames and pre-labels

    @classmethod
    def none(cls) -> "HoldOut":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64))


def inherited_provenance(weights: str) -> Provenance:
    """The provenance of the detector that `weights` names; empty for any other weights."""
    file = Path(weights, FILE_NAME) if Path(weights).is_dir() else Path(weights)
    if weights not in ("imagenet", "none"):
        # A file that is damaged is reported when its weights are read.
        with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(file, "np") as f:
            return Provenance(*(f.get_tensor(f"provenance.{k}") for k in DIGEST_FIELDS.values()))
    return Provenance()


def choose(
    scanned: ScannedDataset, is_candidate: np.ndarray, run: RunSettings, inherited: Provenance
) -> HoldOut:
    """A share of the (N,) candidates, in whole groups of related images. Every class trains.

    Images stay in training or validation as they were for the starting detector. The others are
    ranked by a hash of their content, so that few move between the two when more are added.
    """
    share, digests = run.val_fraction if run.validations else 0, scanned.digests
    if not (share and is_candidate.any()):
        return HoldOut.none()
    relations = Relations.of(scanned)
    stretch = int(np.clip(share * len(digests), 1, MAX_HELD_OUT))
    affordable = max(len(digests) // 3, stretch)
    largest = min(max(int(_LARGEST_GROUP * stretch), _SMALL_GROUP), affordable)
    groups = _named_by_digest(relations.groups(largest, stretch), digests)
    gap = max(int(_GAP_SHARE * stretch), 1)

    was_trained_on = np.isin(digests, inherited.trained_on)
    is_kept = np.isin(digests, inherited.held_out) & ~relations.near(was_trained_on, frames=1)
    is_free = ~np.isin(groups, groups[was_trained_on]) & ~relations.near(was_trained_on, gap)
    is_kept |= is_free & np.isin(groups, groups[is_kept])
    is_fresh = is_candidate & is_free & ~is_kept
    wanted = min(int(share * is_candidate.sum()), MAX_HELD_OUT) - is_kept.sum()
    wanted = min(wanted, int(2 * share * is_fresh.sum()))  # new labels are there to be learnt
    added = _take_groups(groups[is_fresh], wanted, affordable, run.seed)

    is_taken = keeping_classes(scanned.db, groups, is_kept | is_free & np.isin(groups, added))
    is_spared = keeping_classes(scanned.db, digests, relations.near(is_taken, gap))
    validated = np.unique(digests[is_taken & is_candidate])
    return HoldOut(validated, np.setdiff1d(digests[is_spared], validated))


def _named_by_digest(groups: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """(N,) the least digest in each image's group, once the groups of identical files are one."""
    files, first_rows, file_ids = np.unique(digests, return_index=True, return_inverse=True)
    links = np.column_stack([groups, groups[first_rows[file_ids]]])
    joined = components(links, len(groups))[groups]
    least = np.full(len(groups), files[-1])
    np.minimum.at(least, joined, digests)
    return least[joined]


def _take_groups(groups: np.ndarray, wanted: int, largest: int, seed: int) -> np.ndarray:
    """Groups that hold about `wanted` images, from (M,) images' groups. Large ones come last."""
    names, sizes = np.unique(groups, return_counts=True)
    salt = seeded_rng(seed, Purpose.HOLD_OUT).integers(-(2**63), 2**63)
    taken, total, most = [], 0, 1.5 * wanted
    for row in np.lexsort([names ^ salt, sizes > most]):
        if total >= wanted:
            break
        if total + sizes[row] <= most or (total < wanted / 2 and sizes[row] <= largest):
            taken.append(row)
            total += sizes[row]
    return names[taken]


def keeping_classes(db: RoiDB, groups: np.ndarray, is_val: np.ndarray) -> np.ndarray:
    """The (N,) mask `is_val`, without the groups that hold a class which training would lack."""
    is_class_lost = (object_counts(db) > 0) & (object_counts(db[~is_val]) == 0)
    needed_rows = db.object_image_rows()[is_class_lost[db.objects.labels]]
    return is_val & ~np.isin(groups, groups[needed_rows])
