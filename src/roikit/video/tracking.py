"""Giving objects ids from frame to frame, with motpy's Kalman filters.

As in ByteTrack, a weak detection can keep a track alive but cannot start one.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import motpy
import numpy as np
from scipy.optimize import linear_sum_assignment

from roikit import boxes
from roikit.detections import Detections

WEAK_SHARE = 0.4  # of the threshold: the least score that keeps a track alive
_LOST_SECONDS, _MIN_LOST_FRAMES = 1.0, 3  # how long an unseen object keeps its id
_SIGHTINGS_TO_CONFIRM = 2
_MIN_IOU, _MIN_WEAK_IOU = 0.1, 0.4
_MARGIN = 0.4  # of a box's sides, added all round so that a fast object still overlaps its track
_SAME_OBJECT_IOU = 0.8  # between two classes' detections
# Constant velocity, in pixels and frames. Noisy boxes must not jerk a track's velocity.
_MOTION = {"order_pos": 1, "order_size": 0, "q_var_pos": 4.0, "r_var_pos": 10.0, "r_var_size": 10.0}


@dataclass
class _Track:
    votes: Counter[int] = field(default_factory=Counter)  # the labels of its confident sightings
    id: int = 0  # until it is confirmed

    @property
    def label(self) -> int:
        return self.votes.most_common(1)[0][0]


class Tracker:
    """Tracks the objects of one video, whose frames come `rate` times a second."""

    def __init__(self, min_score: float, rate: float) -> None:
        self._min_score, self._last_id, self._is_first_frame = min_score, 0, True
        self._tracks: dict[str, _Track] = {}  # by motpy's id
        self._matched: dict[str, int] = {}  # the row of each track's detection in this frame
        patience = max(round(_LOST_SECONDS * rate), _MIN_LOST_FRAMES)
        self._filters = motpy.MultiObjectTracker(
            dt=1,
            model_spec=dict(_MOTION),
            matching_fn=self._match,
            tracker_kwargs={"max_staleness": patience + 1},
        )

    def update(self, detections: Detections) -> Detections:
        """The next frame's confident detections of confirmed objects, with their ids.

        `detections` go down to `WEAK_SHARE` of the threshold. An object is confirmed in its second
        frame, unless it is in the video's first, and takes the class that it has had most often.
        """
        detections = _one_per_object(detections)
        ids, labels = np.zeros(len(detections), np.int64), detections.labels.copy()
        rows = self._step(detections)
        for key, row in sorted(rows.items(), key=lambda item: item[1]):
            track = self._tracks.setdefault(key, _Track())
            if detections.scores[row] < self._min_score:
                continue
            track.votes[int(labels[row])] += 1
            is_confirmed = self._is_first_frame or track.votes.total() >= _SIGHTINGS_TO_CONFIRM
            if is_confirmed and not track.id:
                track.id = self._last_id = self._last_id + 1
            ids[row], labels[row] = track.id, track.label
        self._is_first_frame = False
        self._forget_lost(seen=rows)
        return replace(detections, labels=labels, ids=ids)[ids > 0]

    def _step(self, detections: Detections) -> dict[str, int]:
        """Advance the filters. Returns the row of the detection that each took or started from."""
        sightings = zip(detections.boxes.astype(float), detections.scores.tolist(), strict=True)
        self._filters.step([motpy.Detection(box, score) for box, score in sightings])
        rows = self._matched
        for started in (kalman for kalman in self._filters.trackers if kalman.steps_alive == 1):
            row = int(boxes.iou(started.box()[None], detections.boxes).argmax())
            if detections.scores[row] >= self._min_score:
                rows[started.id] = row
        return rows

    def _match(self, filters: Sequence[Any], sightings: Sequence[Any]) -> np.ndarray:
        """(M, 2) indices of filters and their sightings: first the confident, then the weak."""
        predicted = np.reshape([kalman.box() for kalman in filters], (-1, 4))
        seen = np.reshape([sighting.box for sighting in sightings], (-1, 4))
        is_confident = np.array([sighting.score >= self._min_score for sighting in sightings], bool)
        confident = _assign(boxes.iou(_padded(predicted), _padded(seen)) * is_confident, _MIN_IOU)
        weak_overlaps = boxes.iou(predicted, seen) * ~is_confident
        weak_overlaps[confident[:, 0]] = 0
        pairs = np.concatenate([confident, _assign(weak_overlaps, _MIN_WEAK_IOU)])
        self._matched = {filters[index].id: int(row) for index, row in pairs}
        return pairs

    def _forget_lost(self, seen: Collection[str]) -> None:
        """Drop the tracks that motpy has given up, and the unconfirmed that went unseen."""
        wanted = {key for key, track in self._tracks.items() if track.id or key in seen}
        self._filters.trackers = [
            kalman for kalman in self._filters.trackers if kalman.id in wanted
        ]
        self._tracks = {kalman.id: self._tracks[kalman.id] for kalman in self._filters.trackers}


def _one_per_object(detections: Detections) -> Detections:
    """The detections that lie on no better one. NMS lets each class claim an object."""
    repeats = np.triu(boxes.iou(detections.boxes, detections.boxes) > _SAME_OBJECT_IOU, k=1)
    return detections[~repeats.any(axis=0)]


def _padded(corners: np.ndarray) -> np.ndarray:
    margin = _MARGIN * boxes.sides(corners)
    return corners + np.concatenate([-margin, margin], axis=1)


def _assign(overlaps: np.ndarray, min_iou: float) -> np.ndarray:
    """(M, 2) rows and columns of the one-to-one pairs with the greatest total overlap."""
    overlaps = overlaps * (overlaps >= min_iou)
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    return np.stack([rows, columns], axis=1)[overlaps[rows, columns] > 0]
