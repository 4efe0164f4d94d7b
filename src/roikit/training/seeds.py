"""PyTorch's random stream, keyed as all of ours are."""

import torch

from roikit.targets.sample import Purpose, generator


def seed_torch(seed: int, purpose: Purpose, position: int = 0) -> None:
    torch.manual_seed(int(generator(seed, purpose, position).integers(2**63)))
