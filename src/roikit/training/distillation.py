"""Pseudo-labels: a trained teacher's detections on unlabelled images, to train a student on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roikit import images
from roikit.checks.scan import ScannedDataset, scan
from roikit.datasets.discovery.location import existing_path
from roikit.datasets.discovery.tree import FileTree
from roikit.errors import DataError, RoikitError
from roikit.inference.outputs import VISUALISATION_SUFFIX
from roikit.inference.sharded import ShardedPredictor
from roikit.metrics.evaluation import detect
from roikit.roidb import Objects, RoiDB, class_names
from roikit.roidb.provenance import digest
from roikit.settings.training import Settings
from roikit.training.data import RunData
from roikit.utils.console import warn
from roikit.utils.rng import Purpose, seeded_rng

# Detections from this share of the teacher's threshold up to the threshold are too doubtful to be
# objects, and too likely to be background.
IGNORED_FROM = 0.4


def unlabelled_images(data: RunData, settings: Settings) -> ScannedDataset:
    """Up to `pseudo_images` of the unlabelled images that are not in `data` already."""
    known = {*data.train.digests.tolist(), *(data.val.digests.tolist() if data.val else ())}
    paths = _image_paths(settings.run.unlabelled)
    chosen: list[str] = []
    sizes = []
    for index in seeded_rng(settings.run.seed, Purpose.SUBSET, 1).permutation(len(paths)):
        if 0 < settings.run.pseudo_images == len(chosen):
            break
        try:
            if (content := digest(paths[index])) not in known:
                sizes.append(images.read_header(paths[index]).size)
                chosen.append(paths[index])
                known.add(content)
        except DataError as error:
            if not settings.source.skip_bad:
                raise
            warn(str(error))
    if not chosen:
        raise RoikitError("every unlabelled image is also a training or validation image")
    db = RoiDB.of(data.train.db.classes, chosen, sizes, [Objects.of([], [])] * len(chosen))
    return scan(db, settings.source.skip_bad)


def pseudo_label(teacher: ShardedPredictor, unlabelled: ScannedDataset) -> ScannedDataset:
    """The images with the teacher's detections as their objects."""
    db, threshold = unlabelled.db, teacher.predictor.model.min_score
    is_unknown = class_names.lookup(db.classes, teacher.classes) < 0
    if is_unknown.any():  # their objects would be taught as background
        missing = ", ".join(np.array(db.classes)[is_unknown])
        raise RoikitError(f"the teacher does not know these classes: {missing}")
    objects = []
    for detections in detect(teacher, db):
        likely = detections[detections.scores >= IGNORED_FROM * threshold]
        objects.append(Objects.of(likely.boxes, likely.labels, likely.scores < threshold))
    return replace(unlabelled, db=RoiDB.of(db.classes, db.paths, db.sizes, objects))


def _image_paths(folders: Sequence[str]) -> list[str]:
    tree, paths = FileTree(), []
    for folder in map(existing_path, folders):
        files = [str(file) for file in tree.images(tree.walk(folder))]
        if not files:
            raise DataError.of("missing-image", folder, "this is not a folder with images")
        paths += [file for file in files if not file.endswith(VISUALISATION_SUFFIX)]
    return paths
