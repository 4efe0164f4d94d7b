"""Dropout on the neck's inputs, which keeps a few labelled images from being memorised."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from roikit.settings.model import BackboneSettings

TRUNK_DROPOUT = 1.5  # as a multiple of `feature_dropout`


def drop_features(
    maps: list[Tensor], settings: BackboneSettings, rngs: Sequence[np.random.Generator]
) -> list[Tensor]:
    """(B, C, h, w) maps with random channels zeroed and, for some images, all but the tokens.

    Without the second, the neck leans on the trunk's textures, which generalise worse than a
    transformer's tokens. Each image draws from its own generator, so no batch split matters.
    """
    rate = settings.feature_dropout
    if not rate:
        return maps
    keeps_trunk = np.array([rng.random() >= TRUNK_DROPOUT * rate for rng in rngs])
    dropped = []
    for index, level in enumerate(maps):
        mask = np.stack([rng.random(level.shape[1]) >= rate for rng in rngs]) / (1 - rate)
        if settings.transformer and index > 0:
            mask *= keeps_trunk[:, None]
        dropped.append(
            level * torch.from_numpy(mask).to(level.dtype).to(level.device)[..., None, None]
        )
    return dropped
