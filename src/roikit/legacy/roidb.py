"""From an image database to a roidb that is ready for training."""

from collections.abc import Sequence

import numpy as np

from roikit import boxes, images
from roikit.errors import RoikitError
from roikit.legacy import config
from roikit.legacy.box_ops import to_edges
from roikit.legacy.config import Flavour, cfg
from roikit.legacy.datasets import factory
from roikit.legacy.datasets.imdb import Roidb, to_dense
from roikit.legacy.datasets.imdb import imdb as Imdb
from roikit.legacy.datasets.pascal_voc import unify_classes
from roikit.targets.match import SampleMasks, label_rois, match
from roikit.targets.statistics import TargetStatistics, sums_by_class
from roikit.utils.files import StrPath

# A roidb holds only class numbers, but a snapshot trained from it should hold the names.
classes_by_image: dict[str, Sequence[str]] = {}


def get_roidb(imdb_name: str, rpn_file: StrPath | None = None) -> tuple[Roidb, Imdb]:
    imdb = factory.get_imdb(imdb_name)
    return _load_training_roidb(imdb, rpn_file), imdb


def combined_roidb(imdb_names: str) -> tuple[Imdb, Roidb]:
    """The imdb and training roidb of "a+b", in the order a, a flipped, b, b flipped."""
    parts = [factory.get_imdb(name) for name in imdb_names.split("+")]
    unify_classes(parts)
    roidb = [entry for part in parts for entry in _load_training_roidb(part)]
    if len(parts) == 1:
        return factory.get_imdb(imdb_names), roidb
    return Imdb(imdb_names, parts[0].classes), roidb


def get_training_roidb(imdb: Imdb) -> Roidb:
    if cfg.TRAIN.USE_FLIPPED:
        print("Appending horizontally-flipped training examples...")
        imdb.append_flipped_images()
        print("done")
    print("Preparing training data...")
    prepare_roidb(imdb)
    print("done")
    return imdb.roidb


def prepare_roidb(imdb: Imdb) -> None:
    """Add each entry's image path and size, and each RoI's best overlap and its class."""
    sizes = {}
    for i, entry in enumerate(imdb.roidb):
        path = entry["image"] = imdb.image_path_at(i)
        classes_by_image[path] = imdb.classes
        if config.flavour == Flavour.JWYANG:
            entry["img_id"] = imdb.image_id_at(i)
        if path not in sizes:
            sizes[path] = images.read_header(path).size
        entry["width"], entry["height"] = sizes[path]
        entry["max_classes"], entry["max_overlaps"] = match(to_dense(entry["gt_overlaps"]).T)


def filter_roidb(roidb: Roidb) -> Roidb:
    """The entries that have a foreground or a background row."""
    kept = [entry for entry in roidb if np.any(label_by_overlap(entry["max_overlaps"]))]
    print(f"Filtered {len(roidb) - len(kept)} roidb entries: {len(roidb)} -> {len(kept)}")
    return kept


def label_by_overlap(overlaps: np.ndarray) -> SampleMasks:
    """Foreground and background masks for (N,) IoUs, by the thresholds of `cfg.TRAIN`."""
    background = (float(cfg.TRAIN.BG_THRESH_LO), float(cfg.TRAIN.BG_THRESH_HI))
    return label_rois(overlaps, float(cfg.TRAIN.FG_THRESH), background)


def add_bbox_regression_targets(roidb: Roidb) -> tuple[np.ndarray, np.ndarray]:
    """Add `bbox_targets` to each entry, and return their (4K,) means and deviations."""
    if not roidb or "max_classes" not in roidb[0]:
        raise RoikitError("the roidb is empty, or prepare_roidb has not been called on it")
    num_classes = roidb[0]["gt_overlaps"].shape[1]
    sums = np.zeros((3, num_classes, 4))
    for entry in roidb:
        targets = _compute_targets(entry["boxes"], entry["max_overlaps"], entry["max_classes"])
        entry["bbox_targets"] = targets
        foreground = targets[targets[:, 0] > 0]
        sums += sums_by_class(foreground[:, 0].astype(int), foreground[:, 1:], num_classes)

    statistics = _target_statistics(sums)
    if cfg.TRAIN.BBOX_NORMALIZE_TARGETS:
        for targets in (entry["bbox_targets"] for entry in roidb):
            rows = np.flatnonzero(targets[:, 0] > 0)
            labels = targets[rows, 0].astype(int)
            targets[rows, 1:] = statistics.normalise(targets[rows, 1:], labels)
    return statistics.means.ravel(), statistics.stds.ravel()


def fixed_statistics(num_classes: int) -> TargetStatistics:
    means, stds = cfg.TRAIN.BBOX_NORMALIZE_MEANS, cfg.TRAIN.BBOX_NORMALIZE_STDS
    return TargetStatistics.fixed(means, stds, num_classes)


def _compute_targets(rois: np.ndarray, overlaps: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(N, 5): class and deltas. Any row whose overlap is 1 counts as ground truth."""
    targets = np.zeros((len(rois), 5), np.float32)
    gt_boxes = to_edges(rois[overlaps == 1])
    if len(gt_boxes):
        is_foreground = overlaps >= float(cfg.TRAIN.BBOX_THRESH)
        examples = to_edges(rois[is_foreground])
        targets[is_foreground, 0] = labels[is_foreground]
        closest = match(boxes.iou(gt_boxes, examples)).objects
        targets[is_foreground, 1:] = boxes.encode(examples, gt_boxes[closest])
    return targets


def _target_statistics(sums: np.ndarray) -> TargetStatistics:
    if cfg.TRAIN.BBOX_NORMALIZE_TARGETS_PRECOMPUTED:
        return fixed_statistics(sums.shape[1])
    statistics = TargetStatistics.from_sums(sums).with_fallback_stds(cfg.TRAIN.BBOX_NORMALIZE_STDS)
    return statistics._replace(stds=statistics.stds * (sums[0] > 0))  # 0 for unseen classes


def _load_training_roidb(imdb: Imdb, rpn_file: StrPath | None = None) -> Roidb:
    method = cfg.TRAIN.PROPOSAL_METHOD
    unused_default = config.flavour == Flavour.FRTF and method == "selective_search"
    method = "gt" if unused_default else method
    print(f"Loaded dataset `{imdb.name}` for training")
    imdb.set_proposal_method(method)
    print(f"Set proposal method: {method}")
    if rpn_file is not None:
        imdb.config["rpn_file"] = rpn_file
    return get_training_roidb(imdb)
