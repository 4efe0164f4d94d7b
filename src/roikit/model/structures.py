"""The network's inputs and outputs. Boxes are in the resized images' pixels.

A batch is padded to fixed shapes, and masks say which slots are real.
"""

from typing import NamedTuple

from torch import Tensor


class RoiTargets(NamedTuple):
    """S sampled RoIs for each image."""

    rois: Tensor  # (B, S, 4)
    labels: Tensor  # (B, S) classes from 0, and -1 for background or padding
    deltas: Tensor  # (B, S, 4) normalised regression targets, of which the foreground's count
    valid: Tensor  # (B, S) bool


class GroundTruth(NamedTuple):
    """G slots for each image's objects. A slot in neither mask is padding."""

    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G) classes from 0
    is_object: Tensor  # (B, G) bool: an object to find
    is_ignored: Tensor  # (B, G) bool: a difficult, crowd or cut-off object
    seeds: Tensor  # (B,) int64 below 2**31, so that no split of a batch changes an image's draws


class Predictions(NamedTuple):
    """A stage's predictions and targets, at its S sampled anchors or RoIs."""

    boxes: Tensor  # (B, S, 4) the anchors or RoIs
    logits: Tensor  # the RPN's (B, S); the head's (B, S, 1 + K), with the background first
    labels: Tensor  # (B, S) classes from 0, and -1 for background or padding
    deltas: Tensor  # (B, S, 4), in the head those of each RoI's own class
    target_deltas: Tensor  # (B, S, 4), of which the foreground's count
    valid: Tensor  # (B, S) bool


class Outputs(NamedTuple):
    """The argument of a user's loss. A stage that is not being trained is None."""

    maps: list[Tensor]  # (B, C, h, w), finest first
    rpn: Predictions | None
    head: Predictions | None


class Proposals(NamedTuple):
    """P proposals for each image, best first."""

    boxes: Tensor  # (B, P, 4), zeros in the padding
    logits: Tensor  # (B, P) objectness
    anchors: Tensor  # (B, P) the index of the anchor that each came from
    valid: Tensor  # (B, P) bool


class Candidates(NamedTuple):
    """A box and a score for each of K classes and R RoIs, before NMS."""

    boxes: Tensor  # (B, K, R, 4)
    scores: Tensor  # (B, K, R), zeros in the padding


class Detections(NamedTuple):
    """One image's detections."""

    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,) best first
    labels: Tensor  # (N,) classes from 0
