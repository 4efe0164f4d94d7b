"""PyTorch's random stream, keyed as all of ours are."""

import torch

from roikit.utils.rng import Purpose, seeded_rng


def seed_torch(seed: int, purpose: Purpose, position: int = 0) -> None:
    torch.manual_seed(int(seeded_rng(seed, purpose, position).integers(2**63)))
