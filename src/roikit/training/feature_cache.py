"""Frozen features, computed once for each whole image and resampled into each crop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from roikit import images
from roikit.batches.stream import ImagePlan
from roikit.inference.predictor import Predictor
from roikit.roidb import RoiDB
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.training import Settings
from roikit.utils.console import track
from roikit.utils.threads import prefetch


class View(NamedTuple):
    """One image, as the backbone sees it."""

    row: int
    size: images.Size
    is_flipped: bool


class FeatureCache:
    """The transformer's tokens and, if the trunk is frozen, its stages.

    Maps that do not fit in memory are computed when they are needed, with the same result.
    """

    def __init__(self, db: RoiDB, predictor: Predictor, settings: Settings) -> None:
        self._db, self._predictor, self._settings = db, predictor, settings
        self.includes_trunk = settings.model.backbone.is_trunk_frozen
        self._maps: dict[View, list[Tensor]] = {}

    def fill(self, group: ProcessGroup) -> None:
        """Compute the views that fit in `feature_cache_mb`, sharing the work among processes."""
        views = [view for row in range(len(self._db)) for view in self._views_of(row)]
        first_maps = self._compute(self._load(views[0]))
        areas = np.array([np.prod(self._padded(view.size)) for view in views])
        sizes = areas / areas[0] * sum(level.nbytes for level in first_maps)
        count = np.searchsorted(sizes.cumsum(), self._settings.process.feature_cache_mb * 2**20)
        others = views[1:count]
        shard = others[group.shard(len(others))]
        loaded = track(prefetch(self._load, shard, workers=1), "Computing features", len(shard))
        other_maps = group.all_gather(map(self._compute, loaded))
        self._maps = dict(zip(views[:count], [first_maps, *other_maps], strict=False))

    def crops(self, plans: Sequence[ImagePlan], crop_size: images.Size) -> list[Tensor]:
        """The neck's first inputs, as (B, C, h, w) maps, for the planned crops of a batch."""
        width, height = self._padded(crop_size)
        backbone = self._settings.model.backbone
        strides = [backbone.stride, *(backbone.stage_strides if self.includes_trunk else ())]
        per_image = []
        for plan in plans:
            view = self._closest_view(plan)
            maps = self._maps.get(view) or self._compute(self._load(view))
            crops = []
            for level, stride in zip(maps, strides, strict=True):
                x, y = (np.arange(0, side, stride) + stride / 2 for side in (width, height))
                points = plan.transform.source_fractions(np.stack(np.meshgrid(x, y), axis=-1))
                if view.is_flipped:
                    points[..., 0] = 1 - points[..., 0]
                crops.append(_sample_bilinear(level, points * view.size / self._padded(view.size)))
            per_image.append(crops)
        compute = self._predictor.compute
        levels = (torch.stack(crops).permute(0, 3, 1, 2) for crops in zip(*per_image, strict=True))
        return [level.to(compute.device, compute.dtype) for level in levels]

    def _views_of(self, row: int) -> list[View]:
        """An image at the detection size, then smaller, then larger; each plain and flipped."""
        batches, size = self._settings.batches, self._db.size_of(row)
        detection_size = self._settings.model.input.image_size
        views = [
            View(row, images.fitted_size(size, short_side, batches.max_size), is_flipped)
            for short_side in (detection_size, min(batches.scales), max(batches.scales))
            for is_flipped in (False, batches.flip)
        ]
        return list(dict.fromkeys(views))[: self._settings.run.cached_views]

    def _closest_view(self, plan: ImagePlan) -> View:
        transform = plan.transform

        def distance(view: View) -> tuple[int, bool]:
            size_gap = abs(min(view.size) - min(transform.resized_size))
            return size_gap, view.is_flipped != transform.is_flipped

        return min(self._views_of(plan.row), key=distance)

    def _padded(self, size: images.Size) -> images.Size:
        multiple = self._settings.model.input.pad_to
        return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple

    def _load(self, view: View) -> np.ndarray:
        """The view's (H, W, 3) uint8 pixels."""
        pixels = images.resize(images.decode(self._db.paths[view.row], view.size), view.size)
        return np.fliplr(pixels).copy() if view.is_flipped else pixels

    def _compute(self, pixels: np.ndarray) -> list[Tensor]:
        """(h, w, C) maps that span the padded image, in main memory and as bfloat16."""
        image = torch.from_numpy(pixels).to(self._predictor.compute.device)
        with self._predictor.inference_mode() as network:
            batch = network.normalise_and_pad(image[None], [image.shape[:2]])
            assert network.backbone.transformer is not None
            stages = network.backbone.trunk(batch) if self.includes_trunk else []
            maps = [network.backbone.transformer(batch), *stages]
        return [level[0].permute(1, 2, 0).to("cpu", torch.bfloat16).contiguous() for level in maps]


def _sample_bilinear(level: Tensor, points: np.ndarray) -> Tensor:
    """An (h, w, C) map at (H, W, 2) points x, y from 0 to 1 -> (H, W, C).

    As a weighted sum of rows, it is several times faster than `grid_sample` on wide maps.
    """
    height, width, channels = level.shape
    last = (width - 1, height - 1)
    cells = (points.reshape(-1, 2) * (width, height) - 0.5).clip(0, last)
    before, share = np.divmod(cells, 1)
    x, y = np.stack([before, np.minimum(before + 1, last)], axis=2).astype(np.int64).swapaxes(0, 1)
    x_weights, y_weights = np.stack([1 - share, share], axis=2).swapaxes(0, 1)
    rows = torch.from_numpy(y[:, :, None] * width + x[:, None]).reshape(-1, 4)
    weights = torch.from_numpy(y_weights[:, :, None] * x_weights[:, None]).reshape(-1, 4)
    table = level.view(-1, channels)
    sums = F.embedding_bag(rows, table, per_sample_weights=weights.to(level.dtype), mode="sum")
    return sums.view(*points.shape[:2], channels)
