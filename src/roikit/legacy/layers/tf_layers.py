"""The RPN layers as tf-faster-rcnn's numpy functions. Maps are channels last."""

from typing import Any

import numpy as np

from roikit.legacy.config import cfg
from roikit.legacy.geometry import generate_anchors
from roikit.legacy.layers import draws, rpn
from roikit.legacy.layers.rpn import Arrays


def generate_anchors_pre(
    height: int,
    width: int,
    feat_stride: Any,
    anchor_scales: Any = (8, 16, 32),
    anchor_ratios: Any = (0.5, 1, 2),
) -> tuple[np.ndarray, np.int32]:
    base = generate_anchors(ratios=anchor_ratios, scales=anchor_scales)
    anchors = rpn.all_anchors(base, (height, width), feat_stride).astype(np.float32)
    return anchors, np.int32(len(anchors))


def anchor_target_layer(
    rpn_cls_score: np.ndarray,
    gt_boxes: np.ndarray,
    im_info: np.ndarray,
    _feat_stride: Any,
    all_anchors: np.ndarray,
    num_anchors: int,
) -> Arrays:
    targets = rpn.anchor_targets(all_anchors, gt_boxes, im_info)
    return targets.blobs(rpn_cls_score.shape[1:3], channels_first=False)


def proposal_layer(
    rpn_cls_prob: np.ndarray,
    rpn_bbox_pred: np.ndarray,
    im_info: np.ndarray,
    cfg_key: Any,
    _feat_stride: Any,
    anchors: np.ndarray,
    num_anchors: int,
) -> Arrays:
    dets = rpn.decoded(anchors, rpn_cls_prob, rpn_bbox_pred, im_info)
    if cfg_key in ("TEST", b"TEST") and cfg.TEST.MODE == "top":
        return _top(dets)
    return rpn.proposals(dets, im_info, cfg_key)


def proposal_top_layer(
    rpn_cls_prob: np.ndarray,
    rpn_bbox_pred: np.ndarray,
    im_info: np.ndarray,
    _feat_stride: Any,
    anchors: np.ndarray,
    num_anchors: int,
) -> Arrays:
    return _top(rpn.decoded(anchors, rpn_cls_prob, rpn_bbox_pred, im_info))


def proposal_target_layer(
    rpn_rois: np.ndarray, rpn_scores: np.ndarray, gt_boxes: np.ndarray, _num_classes: int
) -> Arrays:
    """RoIs, their scores, labels, targets, and inside and outside weights."""
    candidates = rpn.with_objects(rpn_rois, gt_boxes) if cfg.TRAIN.USE_GT else rpn_rois
    scores = np.pad(np.ravel(rpn_scores), (0, len(candidates) - len(rpn_rois)))
    rows, (rois, *rest) = rpn.proposal_targets(candidates, gt_boxes, _num_classes)
    return rois, scores[rows], *rest


def _top(dets: np.ndarray) -> Arrays:
    wanted = cfg.TEST.RPN_TOP_N
    if len(dets) < wanted:
        return rpn.as_rois(dets[draws.stream().choice(len(dets), wanted, replace=True)])
    return rpn.as_rois(rpn.best(dets, wanted))
