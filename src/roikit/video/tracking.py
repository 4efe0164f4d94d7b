"""Giving objects ids from frame to frame, by their boxes alone.

As in ByteTrack, a weak detection can keep a track alive but cannot start one.
"""

from collections import Counter
from dataclasses import replace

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

# A Kalman filter of position and velocity, in pixels and frames, alike along x and y.
_MOTION = np.array([[1.0, 1.0], [0.0, 1.0]])
_ACCELERATION_NOISE = np.array([[0.25, 0.5], [0.5, 1.0]])
_BOX_NOISE, _FIRST_DOUBT = 10.0, 1000.0  # variances
_SIZE_GAIN = 0.5


class _Track:
    def __init__(self, box: np.ndarray) -> None:
        self.votes = Counter[int]()  # the labels of its confident sightings
        self.id = self.frames_unseen = 0  # it has no id until it is confirmed
        self._state, self._sides = np.stack([boxes.centres(box), np.zeros(2)]), boxes.sides(box)
        self._covariance = np.diag([_BOX_NOISE, _FIRST_DOUBT])

    def advance(self) -> np.ndarray:
        """Move on by a frame, and return the (4,) box that is expected."""
        self.frames_unseen += 1
        self._state = _MOTION @ self._state
        self._covariance = _MOTION @ self._covariance @ _MOTION.T + _ACCELERATION_NOISE
        return np.append(self._state[0] - self._sides / 2, self._state[0] + self._sides / 2)

    def see(self, box: np.ndarray) -> None:
        gain = self._covariance[:, 0] / (self._covariance[0, 0] + _BOX_NOISE)
        self._state = self._state + np.outer(gain, boxes.centres(box) - self._state[0])
        self._covariance = self._covariance - np.outer(gain, self._covariance[0])
        self._sides = self._sides + _SIZE_GAIN * (boxes.sides(box) - self._sides)
        self.frames_unseen = 0


class Tracker:
    """Tracks the objects of one video, whose frames come `rate` times a second."""

    def __init__(self, thresholds: np.ndarray, rate: float) -> None:
        self._thresholds, self._last_id, self._is_first_frame = thresholds, 0, True
        self._patience = max(round(_LOST_SECONDS * rate), _MIN_LOST_FRAMES)
        self._tracks: list[_Track] = []

    def update(self, detections: Detections) -> Detections:
        """The next frame's confident detections of confirmed objects, with their ids.

        `detections` go down to `WEAK_SHARE` of the threshold. An object is confirmed in its second
        frame, unless it is in the video's first, and takes the class that it has had most often.
        """
        detections = _one_per_object(detections)
        ids, labels = np.zeros(len(detections), np.int64), detections.labels.copy()
        is_confident = detections.scores >= self._thresholds[labels]
        tracks = self._match(detections.boxes.astype(np.float64), is_confident)
        for row in np.flatnonzero(is_confident).tolist():
            if (track := tracks.get(row)) is None:
                self._tracks.append(track := _Track(detections.boxes[row].astype(np.float64)))
            track.votes[int(labels[row])] += 1
            is_confirmed = self._is_first_frame or track.votes.total() >= _SIGHTINGS_TO_CONFIRM
            if is_confirmed and not track.id:
                track.id = self._last_id = self._last_id + 1
            ids[row], labels[row] = track.id, track.votes.most_common(1)[0][0]
        self._is_first_frame = False
        self._tracks = [t for t in self._tracks if t.frames_unseen <= self._patience * bool(t.id)]
        return replace(detections, labels=labels, ids=ids)[ids > 0]

    def _match(self, seen: np.ndarray, is_confident: np.ndarray) -> dict[int, _Track]:
        """Each matched detection's track, updated with its box. Confident ones match first."""
        expected = np.reshape([track.advance() for track in self._tracks], (-1, 4))
        pairs = _assign(boxes.iou(_padded(expected), _padded(seen)) * is_confident, _MIN_IOU)
        weak_overlaps = boxes.iou(expected, seen) * ~is_confident
        weak_overlaps[list(pairs.values())] = 0
        pairs |= _assign(weak_overlaps, _MIN_WEAK_IOU)
        for row, index in pairs.items():
            self._tracks[index].see(seen[row])
        return {row: self._tracks[index] for row, index in pairs.items()}


def _one_per_object(detections: Detections) -> Detections:
    """The detections that overlap no better one of any class, as NMS works only within classes."""
    repeats = np.triu(boxes.iou(detections.boxes, detections.boxes) > _SAME_OBJECT_IOU, k=1)
    return detections[~repeats.any(axis=0)]


def _padded(corners: np.ndarray) -> np.ndarray:
    margin = _MARGIN * boxes.sides(corners)
    return corners + np.concatenate([-margin, margin], axis=1)


def _assign(overlaps: np.ndarray, min_iou: float) -> dict[int, int]:
    """The row matched to each column, in the assignment with the greatest total (T, D) overlap."""
    overlaps = overlaps * (overlaps >= min_iou)
    pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
    return {int(column): int(row) for row, column in pairs if overlaps[row, column]}
