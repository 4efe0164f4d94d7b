"""Sampling anchors or RoIs for a whole batch, so that a GPU is waited for once."""

from collections.abc import Sequence

import numpy as np
import torch

from roikit.runtime.compute import upload
from roikit.targets.match import Match, SampleMasks
from roikit.targets.sample import Quota, Rng, Sample, draw


def sample_batch(
    candidates: Sequence[tuple[Match, SampleMasks]], quota: Quota, rngs: Sequence[Rng]
) -> list[Sample]:
    """Each image's sample, from its candidates' matches and masks and its own generator."""
    per_image = [torch.stack(masks) for _, masks in candidates]  # (2, n) each
    boundaries = np.cumsum([masks.shape[1] for masks in per_image])[:-1]
    on_host = np.split(torch.cat(per_image, dim=1).cpu().numpy(), boundaries, axis=1)
    drawn = [
        draw(SampleMasks(*masks), quota, rng) for masks, rng in zip(on_host, rngs, strict=True)
    ]

    joined = upload(np.concatenate([indices for indices, _ in drawn]), per_image[0].device)
    on_device = joined.split([len(indices) for indices, _ in drawn])
    return [
        Sample(indices, matches.objects[indices[:num_foreground]])
        for indices, (_, num_foreground), (matches, _) in zip(
            on_device, drawn, candidates, strict=True
        )
    ]
