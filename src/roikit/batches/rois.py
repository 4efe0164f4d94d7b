"""Fast R-CNN's share of a batch: RoIs sampled from stored proposals, with labels and targets."""

from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.batches.transform import View
from roikit.roidb import RoiDB
from roikit.roidb.proposals import StoredProposals
from roikit.settings.model import RoiSettings
from roikit.targets.match import Match
from roikit.targets.sample import label_image_rois, sample_rois
from roikit.targets.statistics import TargetStatistics, sums_by_class


class Rois(NamedTuple):
    boxes: np.ndarray  # (S, 4) float32, foreground first
    labels: np.ndarray  # (S,) -1 for background
    targets: np.ndarray  # (S, 4) float32 normalised deltas; zeros for background


class RoiSampler:
    def __init__(self, db: RoiDB, settings: RoiSettings) -> None:
        assert db.proposals is not None
        self._db, self._proposals, self._settings = db, db.proposals, settings
        if settings.normalise_targets == "empirical":
            self.statistics = self._measure()
        else:
            fixed = settings.target_means, settings.target_stds
            self.statistics = TargetStatistics.fixed(*fixed, len(db.classes))

    def usable_rows(self) -> np.ndarray:
        """The images that have a foreground or a background RoI. An object is itself one."""
        db = self._db
        usable = np.zeros(len(db), bool)
        usable[db.image_of_each_object()[~db.objects.ignored]] = True
        for row in np.flatnonzero(~usable).tolist():
            own, ignored = self._proposals[row], db.objects_of(row).boxes
            verdict = label_image_rois(own.boxes, own.overlaps, ignored, self._settings)
            usable[row] = verdict.background.any()
        return np.flatnonzero(usable)

    def sample(self, row: int, view: View, rng: np.random.Generator) -> Rois:
        every = self._db.objects_of(row)
        objects, labels, rois = self._candidates(row)
        matched = Match(rois.objects, rois.overlaps)
        chosen = sample_rois(rois.boxes, matched, every.boxes[every.ignored], self._settings, rng)

        found = len(chosen.objects)
        moved = view.move(rois.boxes[chosen.indices])
        sampled = Rois(moved, np.full(len(moved), -1), np.zeros_like(moved))
        sampled.labels[:found] = labels[chosen.objects]
        deltas = boxes.encode(moved[:found], view.move(objects)[chosen.objects])
        sampled.targets[:found] = self.statistics.normalise(deltas, sampled.labels[:found])
        return sampled

    def _candidates(self, row: int) -> tuple[np.ndarray, np.ndarray, StoredProposals]:
        objects, labels = self._db.targets_of(row)
        return objects, labels, self._proposals[row].after(objects)

    def _measure(self) -> TargetStatistics:
        """Over every foreground RoI, as it is and mirrored."""
        classes = len(self._db.classes)
        sums = np.zeros((3, classes, 4))
        for row in range(len(self._db)):
            objects, labels, rois = self._candidates(row)
            close = np.flatnonzero(rois.overlaps >= self._settings.foreground_iou)
            closest = rois.objects[close]
            deltas = boxes.encode(rois.boxes[close], objects[closest])
            sums += sums_by_class(labels[closest], deltas, classes)
        sums[1, :, 0] = 0  # mirroring negates dx and keeps the rest
        return TargetStatistics.of_sums(sums).or_else(self._settings.target_stds)
