"""Reading the detections that another tool stored, in order to score them."""

from collections import defaultdict

import numpy as np

from roikit.datasets.discovery.location import existing_path
from roikit.datasets.formats import FORMATS
from roikit.datasets.formats.base import ResultFormat, StoredDetection
from roikit.detections import Detections
from roikit.roidb import RoiDB
from roikit.utils.files import StrPath


def read_results(path: StrPath, db: RoiDB) -> list[Detections]:
    """The detections of each image of `db`, from a result file or a folder of them."""
    source = existing_path(path)
    readers = [module for module in FORMATS.values() if isinstance(module, ResultFormat)]
    reader = next(reader for reader in readers if reader.is_results(source))
    by_image = defaultdict(list)
    for detection in reader.read_results(source, db):
        by_image[detection.image_index].append(detection)
    return [_stack(by_image[index]) for index in range(len(db))]


def _stack(detections: list[StoredDetection]) -> Detections:
    ranked = sorted(detections, key=lambda detection: -detection.score)
    return Detections(
        boxes=np.array([detection.corners for detection in ranked], np.float64).reshape(-1, 4),
        scores=np.array([detection.score for detection in ranked], np.float64),
        labels=np.array([detection.label for detection in ranked], np.int64),
    )
