"""A process's shard of each batch, as the network's arguments on its device."""

import itertools
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch

from roikit.batches import Batch, Batches
from roikit.model.structures import GroundTruth, RoiTargets
from roikit.roidb import RoiDB
from roikit.runtime.compute import upload
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.training import Settings
from roikit.training.feature_cache import FeatureCache
from roikit.utils.rng import Purpose, seeded_rng
from roikit.utils.threads import prefetch


class DeviceBatch(NamedTuple):
    images: torch.Tensor  # (B, H, W, 3) uint8
    image_sizes: list[list[int]]
    ground_truth: list[GroundTruth]
    cached_maps: list[torch.Tensor] | None = None  # (B, C, h, w), the neck's first inputs

    def split(self, count: int) -> list["DeviceBatch"]:
        """At most `count` micro-batches of nearly equal size."""
        bounds = sorted({len(self.images) * index // count for index in range(count + 1)})
        parts = itertools.starmap(slice, itertools.pairwise(bounds))
        return [
            DeviceBatch(
                self.images[part],
                self.image_sizes[part],
                self.ground_truth[part],
                self.cached_maps and [level[part] for level in self.cached_maps],
            )
            for part in parts
        ]


class DeviceLoader:
    """`loader[step]` is this process's shard of that step's batch."""

    def __init__(
        self,
        db: RoiDB,
        settings: Settings,
        device: torch.device,
        group: ProcessGroup | None = None,
        features: FeatureCache | None = None,
    ) -> None:
        self._db, self._settings, self._device = db, settings, device
        self._features = features
        self._shard = (group or ProcessGroup()).shard(settings.batches.batch_size)
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.batches = Batches(
            db,
            seed=settings.run.seed,
            cache_mb=settings.process.cache_mb,
            **asdict(settings.batches),
            **asdict(settings.model.rois),
        )

    def __getitem__(self, step: int) -> DeviceBatch:
        return self._with_cached_maps(self._load(step), step)

    def iterate_from(self, first_step: int) -> Generator[DeviceBatch, None, None]:
        loaded = prefetch(self._load, itertools.count(first_step), self._settings.process.workers)
        with closing(loaded):
            for step, batch in enumerate(loaded, first_step):
                yield self._with_cached_maps(batch, step)  # here, as it uses torch's threads

    def image_paths(self, step: int) -> list[str]:
        """The images of a step's whole batch."""
        return [self._db.paths[plan.row] for plan in self.batches.plan(step)]

    def _with_cached_maps(self, batch: DeviceBatch, step: int) -> DeviceBatch:
        if self._features is None:
            return batch
        plans, (height, width) = self.batches.plan(step)[self._shard], batch.images.shape[1:3]
        return batch._replace(cached_maps=self._features.crops(plans, (width, height)))

    def _load(self, step: int) -> DeviceBatch:
        if self._copy_stream:
            torch.cuda.set_device(self._device)  # a new thread starts on GPU 0
        needs_pixels = not (self._features and self._features.includes_trunk)
        batch = self.batches.shard(step, self._shard, needs_pixels)
        first_sample = step * self._settings.batches.batch_size + self._shard.start
        ground_truth = [
            self._ground_truth(batch, index, first_sample + index)
            for index in range(len(batch.images))
        ]
        images = self._to_device(batch.images)
        if self._copy_stream:
            self._copy_stream.synchronize()  # only this loader thread waits; the GPU computes on
        return DeviceBatch(images, batch.sizes.tolist(), ground_truth)

    def _ground_truth(self, batch: Batch, index: int, sample_index: int) -> GroundTruth:
        boxes, labels, ignored = batch.boxes[index], batch.labels[index], batch.ignored[index]
        roi_targets = None
        if batch.rois and batch.roi_labels and batch.roi_targets:
            foreground = batch.roi_labels[index] >= 0  # the background is -1
            roi_targets = RoiTargets(
                rois=self._to_device(batch.rois[index]),
                labels=self._to_device(batch.roi_labels[index][foreground]),
                deltas=self._to_device(batch.roi_targets[index][foreground]),
            )
        return GroundTruth(
            boxes=self._to_device(boxes[~ignored]),
            labels=self._to_device(labels[~ignored]),
            ignored_boxes=self._to_device(boxes[ignored]),
            rng=seeded_rng(self._settings.run.seed, Purpose.ROIS, sample_index),
            roi_targets=roi_targets,
        )

    def _to_device(self, array: np.ndarray) -> torch.Tensor:
        if self._copy_stream is None:
            return upload(array, self._device)
        with torch.cuda.stream(self._copy_stream):
            tensor = upload(array, self._device)
        tensor.record_stream(torch.cuda.default_stream(self._device))
        return tensor
