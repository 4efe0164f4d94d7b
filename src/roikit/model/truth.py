"""What the network is told about one training image."""

from typing import NamedTuple

import numpy as np
from torch import Tensor


class Truth(NamedTuple):
    boxes: Tensor  # (G, 4) objects to find
    labels: Tensor  # (G,) their classes, from 0
    ignored: Tensor  # (M, 4) difficult and crowd objects
    rng: np.random.Generator  # this image's own, so no batch or process changes its samples
