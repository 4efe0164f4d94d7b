"""Pooling each RoI's features into a fixed grid, from the level that suits its size."""

import torch
import torchvision
from torch import Tensor

from roikit import boxes
from roikit.model import bilinear_pooling
from roikit.model.features import Features
from roikit.settings.model import HeadSettings

# The FPN paper's rule: a 224-pixel RoI is pooled at stride 16, and never beyond stride 32.
_CANONICAL_SIZE, _CANONICAL_LOG_STRIDE, _COARSEST_STRIDE = 224, 4, 32


def pool_rois(features: Features, rois: Tensor, image: Tensor, settings: HeadSettings) -> Tensor:
    """(R, P, P, C) features of the (R, 4) `rois`; `image` (R,) is their place in the batch."""
    level = levels(rois, features.strides)
    if settings.pooling == "crop":
        return bilinear_pooling.crop(features, rois, image, level, settings)
    if settings.pooling == "align" and rois.device.type == "cpu":
        return bilinear_pooling.align(features, rois, image, level, settings)
    return by_kernel(features, rois, image, level, settings)


def pooled_strides(strides: list[int]) -> list[int]:
    return [stride for stride in strides if stride <= _COARSEST_STRIDE]


def smallest_side(stride: int) -> float:
    """Of the RoIs that a level takes from the finer ones, as the root of their area."""
    return _CANONICAL_SIZE * stride / 2**_CANONICAL_LOG_STRIDE


def levels(rois: Tensor, strides: list[int]) -> Tensor:
    """(R,) the level that each RoI is pooled from."""
    octaves = torch.log2(boxes.area(rois).sqrt() / _CANONICAL_SIZE)
    log_stride = torch.floor(_CANONICAL_LOG_STRIDE + octaves + 1e-6)
    last = len(pooled_strides(strides)) - 1
    return (log_stride - (strides[0].bit_length() - 1)).clamp(0, last).long()


def by_kernel(
    features: Features, rois: Tensor, image: Tensor, level: Tensor, settings: HeadSettings
) -> Tensor:
    """torchvision's operators, level by level."""
    size, channels = settings.pool_size, features.maps[0].shape[1]
    corners = boxes.extend(rois, -1) if settings.pooling == "max" else rois  # its last pixels
    indexed = torch.cat([image[:, None].to(rois.dtype), corners], dim=1)
    pooled = rois.new_zeros(len(rois), channels, size, size)
    for number, stride in enumerate(pooled_strides(features.strides)):
        here = torch.where(level == number)[0]
        where = features.maps[number].float(), indexed[here], size, 1 / stride
        if settings.pooling == "max":
            own = torchvision.ops.roi_pool(*where)
        else:
            own = torchvision.ops.roi_align(*where, settings.pool_samples, settings.pool_aligned)
        pooled[here] = own.float()
    return pooled.permute(0, 2, 3, 1)
