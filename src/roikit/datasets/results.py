"""Reading the detections that another tool stored, in order to score them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from roikit.datasets.discovery.location import existing_path
from roikit.datasets.formats import FORMATS, detections_json
from roikit.datasets.formats.base import ResultFormat, StoredDetection
from roikit.detections import Detections
from roikit.errors import RoikitError
from roikit.roidb import RoiDB
from roikit.utils.console import say
from roikit.utils.files import StrPath

_HIGHEST_FLOOR = 0.2  # results with no lower score were cut at a threshold


def read_results(path: StrPath, db: RoiDB) -> list[Detections]:
    """The detections of each image of `db`, from a result file or a folder of them."""
    source = existing_path(path)
    readers = [module for module in FORMATS.values() if isinstance(module, ResultFormat)]
    reader = next(reader for reader in readers if reader.is_results(source))
    by_image = defaultdict(list)
    for detection in reader.read_results(source, db):
        by_image[detection.image_index].append(detection)
    return _warn_if_thresholded([_stack(by_image[index]) for index in range(len(db))])


def from_detections(results: Sequence[Detections], db: RoiDB) -> list[Detections]:
    """The results of the images of `db`, with its labels. Those with no paths go by their order."""
    if not all(isinstance(found, Detections) for found in results):
        raise TypeError("expected a Detector, the path of result files or a list of Detections")
    try:
        if results and all(found.path for found in results):
            entries = detections_json.entries_by_image([str(found.path) for found in results], db)
            results = [results[entry] for entry in entries]
        elif len(results) != len(db):
            raise ValueError(f"there are {len(results)} results for {len(db)} images")
        relabelled = []
        for found in results:
            labels = np.array(detections_json.known_labels(found.classes or db.classes, db))
            found = Detections(found.boxes, found.scores, labels[found.labels])
            relabelled.append(found[np.argsort(-found.scores, kind="stable")])
    except ValueError as error:
        raise RoikitError(f"cannot score these detections: {error}") from None
    return _warn_if_thresholded([found[found.labels >= 0] for found in relabelled])


def _warn_if_thresholded(results: list[Detections]) -> list[Detections]:
    lowest = min((found.scores[-1] for found in results if found), default=0)
    if _HIGHEST_FLOOR < lowest < 1:
        say(f"These results end at a score of {lowest:.2f}; for a model's full AP, keep all scores")
    return results


def _stack(detections: list[StoredDetection]) -> Detections:
    ranked = sorted(detections, key=lambda detection: -detection.score)
    return Detections(
        boxes=np.array([detection.corners for detection in ranked], np.float64).reshape(-1, 4),
        scores=np.array([detection.score for detection in ranked], np.float64),
        labels=np.array([detection.label for detection in ranked], np.int64),
    )
