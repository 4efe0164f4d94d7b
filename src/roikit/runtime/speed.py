"""How fast this machine is, so that a budget in minutes can be planned."""

import platform
import statistics
import time

import torch
from timm.models.vision_transformer import Block

from roikit.runtime.compute import Compute
from roikit.utils import cache

# A GPU's steps are bound by launching kernels, which a timed block would not show. A guess.
GPU_GFLOPS = 2000.0
_TOKENS, _CHANNELS = 512, 384
_BLOCK_GFLOP = (24 * _TOKENS * _CHANNELS**2 + 4 * _TOKENS**2 * _CHANNELS) / 1e9
_REPEATS, _WARM_UP = 24, 4
_NOISE = 1.3  # two timings within this factor are taken for the same speed


def gflops(compute: Compute) -> float:
    """The GFLOP/s at which the device runs a network. It repeats until the real speed changes."""
    if compute.device.type != "cpu":
        return GPU_GFLOPS
    measured = _time_one_block(compute)
    key = ("speed", platform.node(), str(compute), torch.get_num_threads())
    earlier = cache.fetch(key)
    if earlier and 1 / _NOISE < measured / earlier.metadata < _NOISE:
        return earlier.metadata
    cache.store(key, cache.CacheEntry(measured, {}))
    return measured


def _time_one_block(compute: Compute) -> float:
    """The GFLOP/s of a few passes through one block of a small ViT, beside whatever else runs."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), compute.autocast():
        block = Block(_CHANNELS, num_heads=6).eval().requires_grad_(False)
        tokens, seconds = torch.randn(1, _TOKENS, _CHANNELS), []
        for _ in range(_REPEATS):
            start = time.perf_counter()
            block(tokens)
            seconds.append(time.perf_counter() - start)
    return _BLOCK_GFLOP / statistics.mean(seconds[_WARM_UP:])
