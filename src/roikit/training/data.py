"""Which images a run trains on, and which it is validated on."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roikit.checks import duplicates
from roikit.checks.inspection import oddities
from roikit.checks.scan import Scanned, scan
from roikit.errors import RoikitError
from roikit.metrics.voc import object_counts
from roikit.roidb import RoiDB, class_names
from roikit.roidb.provenance import Provenance
from roikit.settings.training import Settings
from roikit.utils.console import warn, warn_about
from roikit.utils.rng import Purpose, seeded_rng

MOST_HELD_BACK = 500


@dataclass(frozen=True)
class RunData:
    train: Scanned
    val: Scanned | None
    held_back: bool

    @property
    def provenance(self) -> Provenance:
        held = {"held_back": self.val.digests} if self.val and self.held_back else {}
        return Provenance(trained_on=np.unique(self.train.digests), **held)

    @cached_property
    def identity(self) -> dict[str, str]:
        """A hash of each aspect of the data, by content, so that a moved dataset is the same."""
        train, val = self.train, self.val or self.train.take(np.empty(0, int))
        aspects = {
            "classes": [np.array(train.db.classes)],
            "training images": [train.digests],
            "training labels": [train.db.offsets, *train.db.objects],
            "stored proposals": [own.boxes for own in train.db.proposals or ()],
            "validation images": [val.digests],
            "validation labels": [val.db.offsets, *val.db.objects],
        }
        return {name: _hash(arrays) for name, arrays in aspects.items()}

    def val_sample(self, settings: Settings) -> RoiDB | None:
        """The validation images, or a fixed sample of them if there are too many."""
        if self.val is None:
            return None
        order = seeded_rng(settings.run.seed, Purpose.HOLD_BACK, 1).permutation(len(self.val.db))
        return self.val.db[np.sort(order[: settings.run.val_images])]


def prepare(db: RoiDB, val: RoiDB | None, settings: Settings) -> RunData:
    """Check every image, and hold some back if there are none to validate on."""
    train = scan(db, settings.source.skip_bad)
    checked = None if val is None else scan(val, settings.source.skip_bad)
    problems = train.db.warnings + (checked.db.warnings if checked else ())
    warn_about([*dict.fromkeys(problems), *oddities(train, {}, "the training images")])
    if not object_counts(train.db).any():
        raise RoikitError("the training images have no objects to learn from")
    if checked is None:
        share = settings.run.hold_back if settings.run.validations else 0
        return _hold_back(train, share, settings.run.seed)

    known = class_names.lookup(checked.db.classes, db.classes) >= 0
    if not object_counts(checked.db)[known].any():
        raise RoikitError("the validation images have no objects of the training classes")
    if shared := int(np.isin(checked.digests, train.digests).sum()):
        warn(f"{shared} of the {len(checked.db)} validation images are training images too")
    return RunData(train, checked, held_back=False)


def _hash(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def _hold_back(every: Scanned, share: float, seed: int) -> RunData:
    """Copies of an image stay on one side, and every class keeps an image to train on."""
    pictures = every.digests[duplicates.groups(every)]
    distinct = np.unique(pictures)
    shuffled = seeded_rng(seed, Purpose.HOLD_BACK).permutation(distinct)
    held = np.isin(pictures, shuffled[: min(int(share * len(distinct)), MOST_HELD_BACK)])

    lost = (object_counts(every.db) > 0) & (object_counts(every.db[~held]) == 0)
    needed = every.db.image_of_each_object()[lost[every.db.objects.labels]]
    held &= ~np.isin(pictures, pictures[needed])
    if not object_counts(every.db[held]).any():
        return RunData(every, None, held_back=False)
    return RunData(every.take(~held), every.take(held), held_back=True)
