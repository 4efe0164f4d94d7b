"""One minibatch of blobs from a few roidb entries."""

from collections.abc import Sequence

import numpy as np

from roikit.errors import SettingsError
from roikit.legacy import config
from roikit.legacy.config import Flavour, cfg, current_rng
from roikit.legacy.datasets.imdb import Entry, Roidb
from roikit.legacy.layers.blob import channels_first, resize_into_blob, resize_scale
from roikit.legacy.layers.read_ahead import load_image
from roikit.legacy.layers.visualise import vis_minibatch
from roikit.legacy.roidb import label_by_overlap
from roikit.targets.match import Match
from roikit.targets.sample import sample

Blobs = dict[str, np.ndarray]


def get_minibatch(roidb: Roidb, num_classes: int) -> Blobs:
    scale_inds = current_rng().randint(0, len(cfg.TRAIN.SCALES), size=len(roidb))
    if config.has_rpn("TRAIN") and len(roidb) != 1:
        raise SettingsError("with TRAIN.HAS_RPN, TRAIN.IMS_PER_BATCH must be 1")
    if not roidb or cfg.TRAIN.BATCH_SIZE % len(roidb):
        raise SettingsError(f"TRAIN.BATCH_SIZE cannot be shared among {len(roidb)} images")
    data, scales = _get_image_blob(roidb, scale_inds)
    if config.has_rpn("TRAIN"):
        return {"data": data, **_rpn_blobs(roidb[0], data, scales[0])}
    return {"data": data, **_fast_rcnn_blobs(roidb, scales, num_classes)}


def _get_image_blob(roidb: Roidb, scale_inds: Sequence[int]) -> tuple[np.ndarray, list[float]]:
    ims = [load_image(entry) for entry in roidb]
    scales = [
        resize_scale(im.shape, cfg.TRAIN.SCALES[index], cfg.TRAIN.MAX_SIZE)
        for im, index in zip(ims, scale_inds, strict=True)
    ]
    return resize_into_blob(ims, scales, cfg.PIXEL_MEANS), scales


def _sample_rois(
    roidb: Entry, fg_rois_per_image: int, rois_per_image: int, num_classes: int
) -> tuple[np.ndarray, ...]:
    """Labels, overlaps, RoIs, targets and inside weights of one entry's sample."""
    matched = Match(roidb["max_classes"], roidb["max_overlaps"])
    masks = label_by_overlap(matched.overlaps)
    sampled = sample(matched, masks, int(rois_per_image), int(fg_rois_per_image), current_rng())
    rows = sampled.indices
    labels = np.pad(sampled.objects, (0, len(rows) - len(sampled.objects)))
    compact = roidb["bbox_targets"][rows] if cfg.TRAIN.BBOX_REG else np.zeros((len(rows), 5))
    targets, weights = _get_bbox_regression_labels(compact, num_classes)
    return labels, matched.overlaps[rows], roidb["boxes"][rows], targets, weights


def expand_targets(bbox_target_data: np.ndarray, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """(N, 5) classes and deltas -> (N, 4K) targets and weights, in each class's own columns."""
    targets, weights = np.zeros((2, len(bbox_target_data), num_classes, 4), np.float32)
    rows = np.flatnonzero(bbox_target_data[:, 0] > 0)
    classes = bbox_target_data[rows, 0].astype(int)
    targets[rows, classes] = bbox_target_data[rows, 1:]
    weights[rows, classes] = cfg.TRAIN.BBOX_INSIDE_WEIGHTS
    return targets.reshape(-1, 4 * num_classes), weights.reshape(-1, 4 * num_classes)


def _project_im_rois(im_rois: np.ndarray, im_scale_factor: float) -> np.ndarray:
    """(N, 4) RoIs in the pixels of the resized image."""
    return im_rois * im_scale_factor


# The originals' names.
_get_bbox_regression_labels, _vis_minibatch = expand_targets, vis_minibatch


def _rpn_blobs(entry: Entry, data: np.ndarray, scale: float) -> Blobs:
    is_object = entry["gt_classes"] != 0
    gt_boxes = np.column_stack([entry["boxes"][is_object] * scale, entry["gt_classes"][is_object]])
    size = data.shape[2:] if channels_first() else data.shape[1:3]
    im_info = np.array([*size, scale], np.float32)
    im_info = im_info if config.flavour in (Flavour.TF, Flavour.RUOTIANLUO) else im_info[None]
    blobs = {"gt_boxes": gt_boxes.astype(np.float32), "im_info": im_info}
    return blobs | {"img_id": entry["img_id"]} if config.flavour == Flavour.JWYANG else blobs


def _fast_rcnn_blobs(roidb: Roidb, scales: Sequence[float], num_classes: int) -> Blobs:
    if cfg.TRAIN.BBOX_REG and any("bbox_targets" not in entry for entry in roidb):
        raise SettingsError("call add_bbox_regression_targets(roidb) before drawing minibatches")
    per_image = cfg.TRAIN.BATCH_SIZE // len(roidb)
    max_fg = round(cfg.TRAIN.FG_FRACTION * per_image)
    samples = []
    for index, (entry, scale) in enumerate(zip(roidb, scales, strict=True)):
        labels, _, rois, targets, weights = _sample_rois(entry, max_fg, per_image, num_classes)
        rois = np.column_stack([np.full(len(rois), float(index)), _project_im_rois(rois, scale)])
        samples.append((rois, labels.astype(np.float64), targets, weights))
    rois, labels, targets, weights = map(np.concatenate, zip(*samples, strict=True))
    blobs = {"rois": rois, "labels": labels}
    if cfg.TRAIN.BBOX_REG:
        blobs["bbox_targets"], blobs["bbox_inside_weights"] = targets, weights
        blobs["bbox_outside_weights"] = (weights > 0).astype(np.float32)
    return blobs
