"""A process's share of each batch, as the network's arguments on its device."""

import itertools
from collections.abc import Generator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch

from roikit.batches import Batch, Batches
from roikit.model.structures import GroundTruth, RoiTargets
from roikit.roidb import RoiDB
from roikit.settings.training import Settings
from roikit.utils.rng import Purpose, seeded_rng
from roikit.utils.threads import prefetch


class Inputs(NamedTuple):
    images: torch.Tensor  # (B, H, W, 3) uint8
    sizes: list[list[int]]
    truths: list[GroundTruth]

    def split(self, passes: int) -> list["Inputs"]:
        count = len(self.sizes)
        ends = sorted({count * k // passes for k in range(passes + 1)})
        return [
            Inputs(self.images[start:end], self.sizes[start:end], self.truths[start:end])
            for start, end in itertools.pairwise(ends)
        ]


class DeviceLoader:
    def __init__(self, db: RoiDB, settings: Settings, share: range, device: torch.device) -> None:
        """`share` is this process's places in each batch."""
        self._db, self._settings, self._share, self._device = db, settings, share, device
        self.batches = Batches(
            db,
            seed=settings.run.seed,
            cache_mb=settings.process.cache_mb,
            **asdict(settings.batches),
            **asdict(settings.model.rois),
        )
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __getitem__(self, step: int) -> Inputs:
        batch = self.batches.shard(step, slice(self._share.start, self._share.stop))
        first = step * self._settings.batches.batch_size + self._share.start
        truths = [self._truth(batch, image, first + image) for image in range(len(self._share))]
        inputs = Inputs(self._upload(batch.images), batch.sizes.tolist(), truths)
        if self._copies:
            self._copies.synchronize()  # only this loader thread waits; the GPU computes on
        return inputs

    def starting_at(self, step: int) -> Generator[Inputs, None, None]:
        return prefetch(self.__getitem__, itertools.count(step), self._settings.process.workers)

    def files(self, step: int) -> list[str]:
        """Of the whole batch."""
        return [self._db.paths[slot.row] for slot in self.batches.plan(step)]

    def _truth(self, batch: Batch, image: int, position: int) -> GroundTruth:
        boxes, labels, ignored = batch.boxes[image], batch.labels[image], batch.ignored[image]
        lesson = None
        if batch.rois and batch.roi_labels and batch.roi_targets:
            found = batch.roi_labels[image] >= 0
            columns = batch.roi_labels[image][found], batch.roi_targets[image][found]
            lesson = RoiTargets(*map(self._upload, (batch.rois[image], *columns)))
        return GroundTruth(
            self._upload(boxes[~ignored]),
            self._upload(labels[~ignored]),
            self._upload(boxes[ignored]),
            seeded_rng(self._settings.run.seed, Purpose.ROIS, position),
            lesson,
        )

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        if self._copies is None:
            return torch.from_numpy(array).to(self._device)
        with torch.cuda.stream(self._copies):
            tensor = torch.from_numpy(array).pin_memory().to(self._device, non_blocking=True)
        tensor.record_stream(torch.cuda.default_stream(self._device))
        return tensor
