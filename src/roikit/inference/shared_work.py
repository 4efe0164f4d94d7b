"""A detector's work on a dataset, shared among a team's processes."""

from collections.abc import Iterator
from dataclasses import dataclass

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
        return iter(self.team.spread(lambda own: self.detector._over(db[own]), len(db)))

    def with_proposals(self, db: RoiDB, most: int) -> RoiDB:
        found = self.team.spread(lambda own: self.detector._propose(db.paths[own], most), len(db))
        return db.with_proposals(found)
