"""A numpy batch as the network's arguments, on its device."""

from typing import NamedTuple

import numpy as np
import torch

from roikit.batches import Batch
from roikit.model.truth import Truth
from roikit.targets.sample import Purpose, generator


class Inputs(NamedTuple):
    images: torch.Tensor  # (B, H, W, 3) uint8
    sizes: list[list[int]]
    truths: list[Truth]


def to_inputs(batch: Batch, first_position: int, seed: int, device: torch.device) -> Inputs:
    def upload(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(device)

    truths = []
    each = zip(batch.boxes, batch.labels, batch.ignored, strict=True)
    for position, (boxes, labels, ignored) in enumerate(each, first_position):
        rng = generator(seed, Purpose.ROIS, position)
        objects = upload(boxes[~ignored]), upload(labels[~ignored])
        truths.append(Truth(*objects, upload(boxes[ignored]), rng))
    return Inputs(upload(batch.images), batch.sizes.tolist(), truths)
