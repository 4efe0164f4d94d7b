"""The arithmetic of the three RPN layers, for one image. Anchors run by row, column and shape."""

from typing import Any, NamedTuple

import numpy as np

from roikit import boxes
from roikit.errors import SettingsError
from roikit.legacy import config
from roikit.legacy.config import cfg
from roikit.legacy.defaults import Flavour
from roikit.legacy.geometry import bbox_transform_inv, clip_boxes, edges, suppress
from roikit.legacy.layers import draws
from roikit.legacy.layers.minibatch import _get_bbox_regression_labels
from roikit.legacy.roidb import fixed_statistics, judge
from roikit.targets.anchors import anchor_grid
from roikit.targets.match import Match, SampleMasks, label_anchors, match
from roikit.targets.sample import Sample, sample, subsample

Arrays = tuple[np.ndarray, ...]


def all_anchors(base: np.ndarray, map_size: Any, feat_stride: Any) -> np.ndarray:
    """(H · W · A, 4). `feat_stride` may be a list of one."""
    stride = np.ravel(feat_stride)[0]
    return anchor_grid(base, int(map_size[0]), int(map_size[1]), (stride, stride))


class AnchorTargets(NamedTuple):
    labels: np.ndarray  # (N,) 1, 0, or -1 if unused
    deltas: np.ndarray  # (N, 4)
    inside_weights: np.ndarray  # (N, 4)
    outside_weights: np.ndarray  # (N, 4)

    def blobs(self, map_size: Any, channels_first: bool) -> Arrays:
        """(1, 1, A · H, W) labels, and the rest as (1, 4A, H, W) or (1, H, W, 4A)."""
        labels, *rest = (column.reshape(1, *map_size, -1) for column in self)
        ordered = (own.transpose(0, 3, 1, 2) if channels_first else own for own in rest)
        return labels.transpose(0, 3, 1, 2).reshape(1, 1, -1, map_size[1]), *ordered


def anchor_targets(
    anchors: np.ndarray, gt_boxes: np.ndarray, im_info: Any, border: float = 0
) -> AnchorTargets:
    height, width = np.ravel(im_info)[:2]
    fits = (anchors[:, :2] >= -border) & (anchors[:, 2:] < (width + border, height + border))
    used = np.flatnonzero(fits.all(axis=1))
    columns = np.zeros((3, len(anchors), 4), np.float32)
    targets = AnchorTargets(np.full(len(anchors), -1, np.float32), *columns)
    if len(used) == 0:
        return targets

    inside, objects = edges(anchors[used]), edges(gt_boxes)
    iou = boxes.iou(objects, inside)
    matched = match(iou)
    positive, negative = (used[own] for own in _sampled_anchors(iou, matched.overlaps))
    targets.labels[positive], targets.labels[negative] = 1, 0
    if len(objects):
        targets.deltas[used] = boxes.encode(inside, objects[matched.objects])
    targets.inside_weights[positive] = cfg.TRAIN.RPN_BBOX_INSIDE_WEIGHTS
    weights = _outside_weights(len(positive), len(negative))
    targets.outside_weights[positive], targets.outside_weights[negative] = weights
    return targets


def _sampled_anchors(iou: np.ndarray, overlaps: np.ndarray) -> SampleMasks:
    train = cfg.TRAIN
    thresholds = train.RPN_POSITIVE_OVERLAP, train.RPN_NEGATIVE_OVERLAP
    # An object that touches no anchor claims every anchor that misses it, as in the originals.
    positive, negative = label_anchors(iou, overlaps, *thresholds, rescue_above=-1)
    if train.RPN_CLOBBER_POSITIVES:
        negative = overlaps < train.RPN_NEGATIVE_OVERLAP
        positive &= ~negative
    _discard_excess(positive, int(train.RPN_FG_FRACTION * train.RPN_BATCHSIZE))
    _discard_excess(negative, train.RPN_BATCHSIZE - positive.sum())
    return SampleMasks(positive, negative)


def _discard_excess(mask: np.ndarray, most: int) -> None:
    if (excess := mask.sum() - most) > 0:
        mask[subsample(mask, excess, draws.stream())] = False


def _outside_weights(positives: int, negatives: int) -> tuple[float, float]:
    share = cfg.TRAIN.RPN_POSITIVE_WEIGHT
    if share < 0:
        return (1 / max(positives + negatives, 1),) * 2
    if not 0 < share < 1:
        raise SettingsError("TRAIN.RPN_POSITIVE_WEIGHT must be negative, or between 0 and 1")
    return share / max(positives, 1), (1 - share) / max(negatives, 1)


def decoded(
    anchors: np.ndarray, cls_prob: np.ndarray, bbox_pred: np.ndarray, im_info: Any
) -> np.ndarray:
    """(N, 5) clipped boxes and scores, from (1, H, W, 2A) and (1, H, W, 4A) outputs."""
    found = clip_boxes(bbox_transform_inv(anchors, bbox_pred.reshape(-1, 4)), np.ravel(im_info))
    return np.column_stack([found, cls_prob[..., cls_prob.shape[3] // 2 :].ravel()])


def proposals(dets: np.ndarray, im_info: Any, phase: Any) -> Arrays:
    """(R, 5) RoIs and (R, 1) scores: the best of (N, 5) `dets`, by the settings of `phase`."""
    settings = cfg[_phase_name(phase)]
    if "RPN_MIN_SIZE" in settings:
        sides = dets[:, 2:4] - dets[:, :2] + 1
        dets = dets[(sides >= settings.RPN_MIN_SIZE * np.ravel(im_info)[2]).all(axis=1)]
    dets = best(dets, settings.RPN_PRE_NMS_TOP_N)
    most = settings.RPN_POST_NMS_TOP_N
    return as_rois(dets[suppress(dets, settings.RPN_NMS_THRESH, not cfg.USE_GPU_NMS, most)])


def best(dets: np.ndarray, most: int) -> np.ndarray:
    return dets[np.argsort(-dets[:, 4], kind="stable")[: most if most > 0 else None]]


def as_rois(dets: np.ndarray) -> Arrays:
    return np.pad(dets[:, :4], ((0, 0), (1, 0))).astype(np.float32), dets[:, 4:]


def _phase_name(phase: Any) -> str:
    """Caffe may give a number, and TensorFlow bytes."""
    name = phase.decode() if isinstance(phase, bytes) else str(phase)
    return {"0": "TRAIN", "1": "TEST"}.get(name, name)


def with_objects(rois: np.ndarray, gt_boxes: np.ndarray) -> np.ndarray:
    """(R, 5) RoIs followed by the objects themselves."""
    return np.concatenate([rois, as_rois(gt_boxes)[0]])


def proposal_targets(
    rois: np.ndarray, gt_boxes: np.ndarray, num_classes: int
) -> tuple[np.ndarray, Arrays]:
    """The rows drawn from (R, 5) `rois`, and the five blobs of that sample."""
    corners, objects = edges(rois[:, 1:]), edges(gt_boxes)
    chosen = _sampled_rois(match(boxes.iou(objects, corners)))
    found = len(chosen.objects)
    classes = gt_boxes[chosen.objects, 4].astype(int)
    deltas = boxes.encode(corners[chosen.foreground], objects[chosen.objects])
    if cfg.TRAIN.BBOX_NORMALIZE_TARGETS_PRECOMPUTED:
        deltas = fixed_statistics(num_classes).normalise(deltas, classes)

    compact = np.zeros((len(chosen.indices), 5), np.float32)
    compact[:found] = np.column_stack([classes, deltas])
    targets, weights = _get_bbox_regression_labels(compact, num_classes)
    labels = compact[:, 0] if config.flavour == Flavour.PY else compact[:, :1]
    blobs = (rois[chosen.indices], labels, targets, weights, weights > 0)
    return chosen.indices, tuple(blob.astype(np.float32) for blob in blobs)


def _sampled_rois(matched: Match) -> Sample:
    total, rng = cfg.TRAIN.BATCH_SIZE, draws.stream()
    most_foreground = round(cfg.TRAIN.FG_FRACTION * total)
    verdict = judge(matched.overlaps)
    if config.flavour != Flavour.TF:
        return sample(matched, verdict, total, most_foreground, rng)

    # tf-faster-rcnn always fills the batch, if need be with repeats.
    if verdict.foreground.any() and not verdict.background.any():
        foreground = _exactly(verdict.foreground, total)
        return Sample(foreground, matched.objects[foreground])
    foreground = subsample(verdict.foreground, most_foreground, rng)
    background = verdict.background if verdict.background.any() else ~verdict.foreground
    indices = np.concatenate([foreground, _exactly(background, total - len(foreground))])
    return Sample(indices, matched.objects[foreground])


def _exactly(mask: np.ndarray, count: int) -> np.ndarray:
    if 0 < mask.sum() < count:
        return draws.stream().choice(np.flatnonzero(mask), count, replace=True)
    return subsample(mask, count, draws.stream())
