"""One minibatch of blobs from a few roidb entries."""

from collections.abc import Sequence

import numpy as np

from roikit.errors import SettingsError
from roikit.legacy import config
from roikit.legacy.config import cfg
from roikit.legacy.datasets.imdb import Entry, Roidb
from roikit.legacy.defaults import Flavour
from roikit.legacy.layers import draws
from roikit.legacy.layers.blob import blob_of, channels_first, scale_for
from roikit.legacy.layers.lookahead import picture_of
from roikit.legacy.roidb import judge
from roikit.targets.match import Match
from roikit.targets.sample import sample

Blobs = dict[str, np.ndarray]


def get_minibatch(roidb: Roidb, num_classes: int) -> Blobs:
    scale_inds = draws.stream().randint(0, len(cfg.TRAIN.SCALES), size=len(roidb))
    if has_rpn() and len(roidb) != 1:
        raise SettingsError("with TRAIN.HAS_RPN, TRAIN.IMS_PER_BATCH must be 1")
    if not roidb or cfg.TRAIN.BATCH_SIZE % len(roidb):
        raise SettingsError(f"TRAIN.BATCH_SIZE cannot be shared among {len(roidb)} images")
    data, scales = _get_image_blob(roidb, scale_inds)
    if has_rpn():
        return {"data": data, **_rpn_blobs(roidb[0], data, scales[0])}
    return {"data": data, **_fast_rcnn_blobs(roidb, scales, num_classes)}


def has_rpn() -> bool:
    return config.flavour == Flavour.TF or bool(cfg.TRAIN.HAS_RPN)


def _get_image_blob(roidb: Roidb, scale_inds: Sequence[int]) -> tuple[np.ndarray, list[float]]:
    pictures, scales = [], []
    for entry, choice in zip(roidb, scale_inds, strict=True):
        pictures.append(picture := picture_of(entry))
        scales.append(scale_for(picture.shape, cfg.TRAIN.SCALES[choice], cfg.TRAIN.MAX_SIZE))
    return blob_of(pictures, scales, cfg.PIXEL_MEANS), scales


def _sample_rois(
    roidb: Entry, fg_rois_per_image: int, rois_per_image: int, num_classes: int
) -> tuple[np.ndarray, ...]:
    """Labels, overlaps, RoIs, targets and inside weights of one entry's sample."""
    matched = Match(roidb["max_classes"], roidb["max_overlaps"])
    verdict = judge(matched.overlaps)
    chosen = sample(matched, verdict, int(rois_per_image), int(fg_rois_per_image), draws.stream())
    rows = chosen.indices
    labels = np.pad(chosen.objects, (0, len(rows) - len(chosen.objects)))
    compact = roidb["bbox_targets"][rows] if cfg.TRAIN.BBOX_REG else np.zeros((len(rows), 5))
    targets, weights = _get_bbox_regression_labels(compact, num_classes)
    return labels, matched.overlaps[rows], roidb["boxes"][rows], targets, weights


def _get_bbox_regression_labels(
    bbox_target_data: np.ndarray, num_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """(N, 5) classes and deltas -> (N, 4K) targets and weights, in each class's own columns."""
    targets, weights = np.zeros((2, len(bbox_target_data), num_classes, 4), np.float32)
    rows = np.flatnonzero(bbox_target_data[:, 0] > 0)
    classes = bbox_target_data[rows, 0].astype(int)
    targets[rows, classes] = bbox_target_data[rows, 1:]
    weights[rows, classes] = cfg.TRAIN.BBOX_INSIDE_WEIGHTS
    return targets.reshape(-1, 4 * num_classes), weights.reshape(-1, 4 * num_classes)


def _rpn_blobs(entry: Entry, data: np.ndarray, scale: float) -> Blobs:
    objects = entry["gt_classes"] != 0
    columns = [entry["boxes"][objects] * scale, entry["gt_classes"][objects]]
    size = data.shape[2:] if channels_first() else data.shape[1:3]
    im_info = np.array([*size, scale], np.float32)
    return {
        "gt_boxes": np.column_stack(columns).astype(np.float32),
        "im_info": im_info if config.flavour == Flavour.TF else im_info[None],
    }


def _fast_rcnn_blobs(roidb: Roidb, scales: Sequence[float], num_classes: int) -> Blobs:
    if cfg.TRAIN.BBOX_REG and any("bbox_targets" not in entry for entry in roidb):
        raise SettingsError("call add_bbox_regression_targets(roidb) before drawing minibatches")
    each = cfg.TRAIN.BATCH_SIZE // len(roidb)
    most_foreground = round(cfg.TRAIN.FG_FRACTION * each)
    parts = []
    for place, (entry, scale) in enumerate(zip(roidb, scales, strict=True)):
        labels, _, rois, targets, weights = _sample_rois(entry, most_foreground, each, num_classes)
        placed = np.column_stack([np.full(len(rois), float(place)), rois * scale])
        parts.append((placed, labels.astype(np.float64), targets, weights))
    rois, labels, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    if not cfg.TRAIN.BBOX_REG:
        return {"rois": rois, "labels": labels}
    return {
        "rois": rois,
        "labels": labels,
        "bbox_targets": targets,
        "bbox_inside_weights": weights,
        "bbox_outside_weights": (weights > 0).astype(np.float32),
    }
