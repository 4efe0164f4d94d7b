"""The order of images in the endless sample stream: shuffled, and grouped by aspect ratio."""

import numpy as np

from roikit.settings.data import BatchSettings
from roikit.utils.rng import Purpose, seeded_rng

ASPECT_GROUPS_PER_OCTAVE = 4


class ImageOrder:
    """Maps a stream position to an image. Epochs are concatenated, so a batch may span two."""

    def __init__(self, sizes: np.ndarray, settings: BatchSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        widths, heights = sizes.T  # of the N images
        self._aspect_groups = np.floor(np.log2(widths / heights) * ASPECT_GROUPS_PER_OCTAVE)
        self._orders: dict[int, np.ndarray] = {}  # of the most recent epochs

    def __getitem__(self, position: int) -> int:
        epoch, index = divmod(position, len(self._aspect_groups))
        orders = self._orders  # replaced, never mutated, so threads need no lock
        if epoch not in orders:
            adjacent = {other: orders[other] for other in (epoch - 1, epoch + 1) if other in orders}
            self._orders = orders = {**adjacent, epoch: self._epoch_order(epoch)}
        return int(orders[epoch][index])

    def _epoch_order(self, epoch: int) -> np.ndarray:
        """(N,) image indices, in the order in which this epoch serves them."""
        count, batch_size = len(self._aspect_groups), self._settings.batch_size
        if not self._settings.shuffle:
            return np.arange(count)
        rng = seeded_rng(self._seed, Purpose.ORDER, epoch)
        order = rng.permutation(count)
        if self._settings.group_by_aspect:
            # Only whole batches are grouped; the first and last are shared with adjacent epochs.
            start = min(-epoch * count % batch_size, count)
            stop = count - (count - start) % batch_size
            middle = order[start:stop]
            by_aspect = middle[np.argsort(self._aspect_groups[middle], kind="stable")]
            order[start:stop] = rng.permutation(by_aspect.reshape(-1, batch_size)).ravel()
        return order
