"""The endless sequence of batches."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

from roikit.batches.build import Batch, Slot, build, padded_size
from roikit.batches.order import Order
from roikit.batches.view import View
from roikit.errors import RoikitError, SettingsError
from roikit.roidb import RoiDB
from roikit.settings.data import BatchSettings
from roikit.settings.options import make
from roikit.targets.sample import Purpose, generator
from roikit.threads import prefetch


class Batches:
    """`batches[step]` is the same wherever and whenever it is asked for. Iteration never ends.

    `settings` are those of `BatchSettings`, such as `scales`, `max_size` and `flip`.
    """

    def __init__(
        self, db: RoiDB, batch_size: int = 2, *, seed: int = 0, workers: int = 2, **settings: Any
    ) -> None:
        if len(db) == 0:
            raise RoikitError("there are no images to make batches of")
        if seed < 0 or workers < 0:
            raise SettingsError("seed and workers cannot be negative")
        self._db = db
        self._seed = seed
        self._workers = workers
        self._settings = make(BatchSettings, {"batch_size": batch_size, **settings})
        self._order = Order(db.sizes, self._settings, seed)

    def __getitem__(self, step: int) -> Batch:
        return self._part(step, slice(None))

    def __iter__(self) -> Iterator[Batch]:
        return prefetch(self.__getitem__, itertools.count(), self._workers)

    def _part(self, step: int, share: slice) -> Batch:
        """Some of a step's images, padded as the whole step is."""
        slots = self._plan(operator.index(step))
        return build(self._db, slots[share], padded_size(slots))

    def _plan(self, step: int) -> list[Slot]:
        if step < 0:
            raise IndexError("the stream has no end to count back from")
        settings = self._settings
        first = step * settings.batch_size
        # One scale for the whole batch, or the smaller images would be mostly padding.
        short_side = int(generator(self._seed, Purpose.SCALE, first).choice(settings.scales))
        slots = []
        for position in range(first, first + settings.batch_size):
            row = self._order[position]
            width, height = self._db.sizes[row].tolist()
            rng = generator(self._seed, Purpose.AUGMENT, position)
            slots.append(Slot(position, row, View.draw((width, height), short_side, settings, rng)))
        return slots
