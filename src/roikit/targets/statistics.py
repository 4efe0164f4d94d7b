"""The per-class means and standard deviations that normalise box regression targets."""

from typing import NamedTuple, Self

import numpy as np

_MIN_STD = 1e-6


class TargetStatistics(NamedTuple):
    means: np.ndarray  # (K, 4)
    stds: np.ndarray  # (K, 4)

    @classmethod
    def fixed(cls, means: object, stds: object, num_classes: int) -> Self:
        """The same (4,) means and deviations for every class."""
        shape = (num_classes, 4)
        return cls(np.full(shape, means, np.float64), np.full(shape, stds, np.float64))

    @classmethod
    def from_sums(cls, sums: np.ndarray) -> Self:
        """The statistics of the deltas that `sums_by_class` summed; zeros for an absent class."""
        counts = sums[0].clip(min=1)
        means = sums[1] / counts
        return cls(means, np.sqrt((sums[2] / counts - means**2).clip(min=0)))

    def with_fallback_stds(self, fixed_stds: object) -> Self:
        """A copy with `fixed_stds` in place of zero deviations, which would make targets NaN."""
        return self._replace(stds=np.where(self.stds > _MIN_STD, self.stds, np.array(fixed_stds)))

    def normalise(self, deltas: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (deltas - self.means[labels]) / self.stds[labels]


def sums_by_class(labels: np.ndarray, deltas: np.ndarray, num_classes: int) -> np.ndarray:
    """(3, K, 4) counts, sums and sums of squares of (N, 4) deltas. They add up across images."""
    bins = (4 * labels[:, None] + np.arange(4)).ravel()
    values = deltas.astype(np.float64).ravel()
    sums = [np.bincount(bins, weights, 4 * num_classes) for weights in (None, values, values**2)]
    return np.array(sums, np.float64).reshape(3, num_classes, 4)
