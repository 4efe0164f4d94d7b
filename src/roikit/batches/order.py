"""Which image stands at each position of the endless sample stream."""

import numpy as np

from roikit.settings.data import BatchSettings
from roikit.utils.rng import Purpose, seeded_rng

SHAPE_GROUPS_PER_OCTAVE = 4


class Order:
    """Epochs laid end to end. Each serves every image once, so a batch may span two of them."""

    def __init__(self, sizes: np.ndarray, settings: BatchSettings, seed: int) -> None:
        """`sizes` is (N, 2): width and height."""
        self._settings = settings
        self._seed = seed
        self._shapes = np.floor(np.log2(sizes[:, 0] / sizes[:, 1]) * SHAPE_GROUPS_PER_OCTAVE)
        self._recent: dict[int, np.ndarray] = {}

    def __getitem__(self, position: int) -> int:
        epoch, place = divmod(position, len(self._shapes))
        recent = self._recent  # replaced, never changed, so threads need no lock
        if epoch not in recent:
            neighbours = {near: order for near, order in recent.items() if abs(near - epoch) == 1}
            self._recent = recent = {**neighbours, epoch: self._arrange(epoch)}
        return int(recent[epoch][place])

    def _arrange(self, epoch: int) -> np.ndarray:
        count, batch_size = len(self._shapes), self._settings.batch_size
        if not self._settings.shuffle:
            return np.arange(count)
        rng = seeded_rng(self._seed, Purpose.ORDER, epoch)
        order = rng.permutation(count)
        if self._settings.group_by_aspect:
            # Only whole batches are grouped; the ends share theirs with the neighbouring epochs.
            start = min(-epoch * count % batch_size, count)
            stop = count - (count - start) % batch_size
            whole = order[start:stop]
            batches = whole[np.argsort(self._shapes[whole], kind="stable")].reshape(-1, batch_size)
            order[start:stop] = rng.permutation(batches).ravel()
        return order
