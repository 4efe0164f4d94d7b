"""The means and deviations in whose units box deltas are learnt."""

from typing import NamedTuple

import numpy as np

_NO_SPREAD = 1e-6


class TargetStatistics(NamedTuple):
    means: np.ndarray  # (K, 4)
    stds: np.ndarray  # (K, 4)

    @classmethod
    def fixed(cls, means: object, stds: object, classes: int) -> "TargetStatistics":
        return cls(*(np.tile(np.array(own, np.float64), (classes, 1)) for own in (means, stds)))

    @classmethod
    def measure(cls, labels: np.ndarray, deltas: np.ndarray, classes: int) -> "TargetStatistics":
        """Of each class's rows among (N,) `labels` and (N, 4) `deltas`; zeros if it has none."""
        return cls.of_sums(sums_by_class(labels, deltas, classes))

    @classmethod
    def of_sums(cls, sums: np.ndarray) -> "TargetStatistics":
        counts = sums[0].clip(min=1)
        means = sums[1] / counts
        return cls(means, np.sqrt((sums[2] / counts - means**2).clip(min=0)))

    def or_else(self, fixed_stds: object) -> "TargetStatistics":
        """With `fixed_stds` wherever nothing varied, which would make every target NaN."""
        return self._replace(stds=np.where(self.stds > _NO_SPREAD, self.stds, np.array(fixed_stds)))

    def normalise(self, deltas: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (deltas - self.means[labels]) / self.stds[labels]


def sums_by_class(labels: np.ndarray, deltas: np.ndarray, classes: int) -> np.ndarray:
    """(3, K, 4) sums of the powers 0, 1 and 2 of (N, 4) `deltas`. They add up across images."""
    cells = (4 * labels[:, None] + np.arange(4)).ravel()
    values = deltas.astype(np.float64).ravel()
    sums = [np.bincount(cells, own, 4 * classes) for own in (None, values, values**2)]
    return np.array(sums, np.float64).reshape(3, classes, 4)
