"""What the network is told about one training image."""

from typing import NamedTuple

import numpy as np
from torch import Tensor


class Lesson(NamedTuple):
    """S sampled RoIs. The first F lie on objects."""

    rois: Tensor  # (S, 4)
    labels: Tensor  # (F,) classes, from 0
    targets: Tensor  # (F, 4) normalised deltas


class Truth(NamedTuple):
    boxes: Tensor  # (G, 4) objects to find
    labels: Tensor  # (G,) their classes, from 0
    ignored: Tensor  # (M, 4) difficult and crowd objects
    rng: np.random.Generator  # this image's own, so no batch or process changes its samples
    lesson: Lesson | None = None  # from stored proposals, in place of the RPN's
