"""Fast R-CNN's part of a batch: RoIs sampled from stored proposals, with labels and targets."""

import numpy as np

from roikit import boxes
from roikit.batches.transform import Transform
from roikit.roidb import RoiDB
from roikit.settings.model import RoiSettings
from roikit.targets.match import Match
from roikit.targets.sample import roi_sample_masks, sample_rois
from roikit.targets.statistics import TargetStatistics, sums_by_class


class RoiSampler:
    """Samples each image's RoIs from its stored proposals and its ground-truth boxes."""

    def __init__(self, db: RoiDB, settings: RoiSettings) -> None:
        assert db.proposals is not None
        self._db, self._proposals, self._settings = db, db.proposals, settings
        if settings.normalise_targets == "empirical":
            self.statistics = self._measure_statistics()
        else:
            means, stds = settings.target_means, settings.target_stds
            self.statistics = TargetStatistics.fixed(means, stds, len(db.classes))

    def usable_rows(self) -> np.ndarray:
        """Rows of the images with a foreground or background RoI. Objects count as RoIs."""
        db = self._db
        usable = np.zeros(len(db), bool)
        usable[db.object_image_rows()[~db.objects.ignored]] = True
        for row in np.flatnonzero(~usable).tolist():
            rois, ignored_boxes = self._proposals[row], db.objects_of(row).boxes
            masks = roi_sample_masks(rois.boxes, rois.overlaps, ignored_boxes, self._settings)
            usable[row] = masks.background.any()
        return np.flatnonzero(usable)

    def sample(
        self, row: int, transform: Transform, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One image's (S, 4) RoIs, (S,) labels and (S, 4) targets, as `Batch` describes them."""
        objects = self._db.objects_of(row)
        gt_boxes, gt_labels = self._db.ground_truth_of(row)
        candidates = self._proposals[row].with_ground_truth(gt_boxes)
        matches = Match(candidates.objects, candidates.overlaps)
        ignored_boxes = objects.boxes[objects.ignored]
        sampled = sample_rois(candidates.boxes, matches, ignored_boxes, self._settings, rng)

        foreground = slice(len(sampled.objects))
        rois = transform.apply_boxes(candidates.boxes[sampled.indices])
        labels, targets = np.full(len(rois), -1), np.zeros_like(rois)
        labels[foreground] = gt_labels[sampled.objects]
        deltas = boxes.encode(rois[foreground], transform.apply_boxes(gt_boxes)[sampled.objects])
        targets[foreground] = self.statistics.normalise(deltas, labels[foreground])
        return rois, labels, targets

    def _measure_statistics(self) -> TargetStatistics:
        """Each class's mean and deviation over all foreground RoIs, plain and mirrored."""
        num_classes = len(self._db.classes)
        sums = np.zeros((3, num_classes, 4))
        for row, proposals in enumerate(self._proposals):
            gt_boxes, gt_labels = self._db.ground_truth_of(row)
            rois = proposals.with_ground_truth(gt_boxes)
            foreground = np.flatnonzero(rois.overlaps >= self._settings.foreground_iou)
            gt_indices = rois.objects[foreground]
            deltas = boxes.encode(rois.boxes[foreground], gt_boxes[gt_indices])
            sums += sums_by_class(gt_labels[gt_indices], deltas, num_classes)
        sums[1, :, 0] = 0  # mirroring negates dx, so its sum cancels; the rest is unchanged
        return TargetStatistics.from_sums(sums).with_fallback_stds(self._settings.target_stds)
