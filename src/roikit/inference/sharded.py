"""A predictor's work on a dataset, sharded over a process group."""

from collections.abc import Iterator
from dataclasses import dataclass

from roikit.detections import Detections
from roikit.inference.predictor import Predictor
from roikit.roidb import RoiDB
from roikit.roidb.provenance import Provenance
from roikit.runtime.process_group import ProcessGroup


@dataclass(frozen=True)
class ShardedPredictor:
    """Stands in for a `Predictor`. One process sees each image, and all get every result."""

    predictor: Predictor
    group: ProcessGroup

    @property
    def classes(self) -> tuple[str, ...]:
        return self.predictor.classes

    @property
    def provenance(self) -> Provenance:
        return self.predictor.provenance

    def detect_dataset(self, db: RoiDB) -> Iterator[Detections]:
        shard = db[self.group.shard(len(db))]
        return iter(self.group.all_gather(self.predictor.detect_dataset(shard)))

    def with_proposals(self, db: RoiDB, count: int) -> RoiDB:
        """`db` with each image's `count` best proposals stored."""
        paths = db.paths[self.group.shard(len(db))]
        return db.with_proposals(self.group.all_gather(self.predictor.propose(paths, count)))
