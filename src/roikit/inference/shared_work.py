"""A detector's work on a dataset, shared among a team's processes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from roikit.console import track
from roikit.detections import Detections
from roikit.inference.detector import Detector
from roikit.model.team import Team
from roikit.provenance import Provenance
from roikit.roidb import RoiDB


@dataclass(frozen=True)
class Sharded:
    """Stands for a `Detector` in `roikit.evaluate`. Each image is seen by one process."""

    detector: Detector
    team: Team

    @property
    def classes(self) -> tuple[str, ...]:
        return self.detector.classes

    @property
    def _provenance(self) -> Provenance:
        return self.detector._provenance

    def _over(self, db: RoiDB) -> Iterator[Detections]:
        def detect(rows: range) -> Iterable[Detections]:
            return track(self.detector._over(db[rows.start : rows.stop]), "Detecting", len(rows))

        return iter(self.team.spread(detect, len(db)))

    def with_proposals(self, db: RoiDB, most: int) -> RoiDB:
        def propose(rows: range) -> Iterable[np.ndarray]:
            paths = db.paths[rows.start : rows.stop]
            return track(self.detector._propose(paths, most), "Proposing", len(rows))

        return db.with_proposals(self.team.spread(propose, len(db)))
