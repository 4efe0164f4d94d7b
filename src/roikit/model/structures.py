"""What goes into the network and comes out of it, for one image, in its resized pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

ImageSizes = Sequence[Sequence[int]]
"""Each image's height and width before padding."""


class RoiTargets(NamedTuple):
    """S sampled RoIs, of which the first F are foreground."""

    rois: Tensor  # (S, 4)
    labels: Tensor  # (F,) classes, from 0
    deltas: Tensor  # (F, 4) normalised regression targets


class GroundTruth(NamedTuple):
    boxes: Tensor  # (G, 4) objects to find
    labels: Tensor  # (G,) their classes, from 0
    ignored_boxes: Tensor  # (M, 4) difficult and crowd objects
    rng: np.random.Generator  # one for each image, so no batch or process changes its samples
    roi_targets: RoiTargets | None = None  # from stored proposals, in place of the RPN's


class Proposals(NamedTuple):
    boxes: Tensor  # (R, 4)
    logits: Tensor  # (R,) objectness


class Detections(NamedTuple):
    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,) best first
    labels: Tensor  # (N,) classes, from 0
