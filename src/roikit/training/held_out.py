"""Which images are held out for validation. An image keeps its side as a dataset grows."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors

from roikit.checks import duplicates
from roikit.checks.scan import ScannedDataset
from roikit.inference.model_file import FILE_NAME
from roikit.metrics.voc import object_counts
from roikit.roidb import RoiDB
from roikit.roidb.provenance import Provenance
from roikit.settings.training import RunSettings
from roikit.utils.rng import Purpose, seeded_rng

MAX_HELD_OUT = 500


def inherited_provenance(weights: str) -> Provenance:
    """What the detector that `weights` names has seen; nothing, for any other kind of weights."""
    file = Path(weights, FILE_NAME) if Path(weights).is_dir() else Path(weights)
    if weights not in ("imagenet", "none"):
        # A file that is damaged is reported when its weights are read.
        with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(file, "np") as f:
            return Provenance(*(f.get_tensor(f"provenance.{key}") for key in vars(Provenance())))
    return Provenance()


def choose(scanned: ScannedDataset, run: RunSettings, inherited: Provenance) -> np.ndarray:
    """(N,) mask of the images to hold out. Copies stay together, and every class in training.

    Images that the starting detector has met keep their sides. The others are ranked by a hash
    of their content, so that even with no such detector, few change sides when more are added.
    """
    share = run.hold_back if run.validations else 0
    picture_ids = _picture_ids(scanned)
    pictures = np.unique(picture_ids)
    trained_on = picture_ids[np.isin(scanned.digests, inherited.trained_on)]
    held_back = picture_ids[np.isin(scanned.digests, inherited.held_back)]
    kept = np.setdiff1d(held_back, trained_on) if share else pictures[:0]
    fresh = np.setdiff1d(pictures, np.union1d(trained_on, held_back))

    wanted = min(int(share * len(pictures)), MAX_HELD_OUT) - len(kept)
    count = max(min(wanted, int(2 * share * len(fresh))), 0)  # new labels are there to be learnt
    salt = seeded_rng(run.seed, Purpose.HOLD_OUT).integers(-(2**63), 2**63)
    added = fresh[np.argsort(fresh ^ salt)[:count]]
    return _keeping_classes(scanned.db, picture_ids, np.union1d(kept, added))


def choose_as_version_1(scanned: ScannedDataset, run: RunSettings) -> np.ndarray:
    """(N,) mask of the images held out by a run whose checkpoints do not list them."""
    share = run.hold_back if run.validations else 0
    picture_ids = _picture_ids(scanned)
    shuffled = seeded_rng(run.seed, Purpose.HOLD_OUT).permutation(np.unique(picture_ids))
    chosen = shuffled[: min(int(share * len(shuffled)), MAX_HELD_OUT)]
    return _keeping_classes(scanned.db, picture_ids, chosen)


def _picture_ids(scanned: ScannedDataset) -> np.ndarray:
    """(N,) digests, the same for all copies of a picture."""
    return scanned.digests[duplicates.first_copies(scanned)]


def _keeping_classes(db: RoiDB, picture_ids: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """(N,) mask of the `chosen` pictures, less those of a class that training would lack."""
    is_val = np.isin(picture_ids, chosen)
    is_class_lost = (object_counts(db) > 0) & (object_counts(db[~is_val]) == 0)
    needed_rows = db.object_image_rows()[is_class_lost[db.objects.labels]]
    return is_val & ~np.isin(picture_ids, picture_ids[needed_rows])
