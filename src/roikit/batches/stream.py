"""The endless sequence of batches."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roikit.batches.build import Batch, Slot, build, padded_size
from roikit.batches.image_cache import Pixels
from roikit.batches.order import Order
from roikit.batches.rois import RoiSampler
from roikit.batches.transform import View
from roikit.errors import RoikitError, SettingsError
from roikit.roidb import RoiDB
from roikit.settings.data import BatchSettings
from roikit.settings.flat import apply
from roikit.settings.model import RoiSettings
from roikit.utils.rng import Purpose, seeded_rng
from roikit.utils.threads import prefetch


@dataclass(frozen=True)
class _Sections:
    batches: BatchSettings = BatchSettings()
    rois: RoiSettings = RoiSettings()


class Batches:
    """`batches[step]` is the same wherever and whenever it is asked for. Iteration never ends.

    `settings` are those under "batches" in docs/settings.md, such as `scales` and `flip`, and for
    stored proposals those under "rois". `cache_mb` is the room for keeping decoded images.
    """

    def __init__(
        self,
        db: RoiDB,
        batch_size: int = 2,
        *,
        seed: int = 0,
        workers: int = 2,
        cache_mb: int = 0,
        **settings: Any,
    ) -> None:
        if min(seed, workers, cache_mb) < 0:
            raise SettingsError("seed, workers and cache_mb cannot be negative")
        sections = apply(_Sections(), {"batch_size": batch_size, **settings})
        self._db, self._seed, self._workers = db, seed, workers
        self._settings = sections.batches
        self._sampler = RoiSampler(db, sections.rois) if db.proposals else None
        if self._sampler and self._settings.crop:
            raise SettingsError("stored proposals belong to whole images, so crop must be 0")
        self._rows = self._sampler.usable_rows() if self._sampler else np.arange(len(db))
        if len(self._rows) == 0:
            raise RoikitError("there are no usable images to make batches of")
        self._order = Order(db.sizes[self._rows], self._settings, seed)
        self._pixels = Pixels(db, self._settings, cache_mb * 2**20)

    @property
    def target_means(self) -> np.ndarray | None:
        """(K, 4). With stored proposals, `roi_targets` are `(deltas - means) / stds`."""
        return self._sampler.statistics.means if self._sampler else None

    @property
    def target_stds(self) -> np.ndarray | None:
        return self._sampler.statistics.stds if self._sampler else None

    def __getitem__(self, step: int) -> Batch:
        return self.shard(step, slice(None))

    def __iter__(self) -> Iterator[Batch]:
        return prefetch(self.__getitem__, itertools.count(), self._workers)

    def shard(self, step: int, share: slice) -> Batch:
        """Some of a step's images, padded as the whole step is."""
        slots = self.plan(operator.index(step))
        batch = build(self._db, self._pixels, slots[share], padded_size(slots))
        if self._sampler is None:
            return batch
        sampled = [
            self._sampler.sample(row, view, seeded_rng(self._seed, Purpose.ROIS, position))
            for position, row, view in slots[share]
        ]
        rois, labels, targets = map(list, zip(*sampled, strict=True))
        return replace(batch, rois=rois, roi_labels=labels, roi_targets=targets)

    def plan(self, step: int) -> list[Slot]:
        """Every choice for a step. It reads no file."""
        if step < 0:
            raise IndexError("the stream has no end to count back from")
        settings = self._settings
        first = step * settings.batch_size
        # One scale for the whole batch, or the smaller images would be mostly padding.
        short_side, *others = settings.scales
        if others:
            short_side = int(seeded_rng(self._seed, Purpose.SCALE, first).choice(settings.scales))
        slots = []
        for position in range(first, first + settings.batch_size):
            row = int(self._rows[self._order[position]])
            width, height = self._db.sizes[row].tolist()
            objects = self._db.targets_of(row)
            rng = seeded_rng(self._seed, Purpose.AUGMENT, position)
            view = View.draw((width, height), objects, short_side, settings, rng)
            slots.append(Slot(position, row, view))
        return slots
