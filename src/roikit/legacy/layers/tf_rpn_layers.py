"""The RPN layers as tf-faster-rcnn's numpy functions. Maps are channels last."""

from typing import Any

import numpy as np

from roikit.legacy.box_ops import generate_anchors
from roikit.legacy.config import cfg, current_rng
from roikit.legacy.layers import rpn_ops
from roikit.legacy.layers.rpn_ops import Arrays


def generate_anchors_pre(
    height: int,
    width: int,
    feat_stride: Any,
    anchor_scales: Any = (8, 16, 32),
    anchor_ratios: Any = (0.5, 1, 2),
) -> tuple[np.ndarray, np.int32]:
    base = generate_anchors(ratios=anchor_ratios, scales=anchor_scales)
    anchors = rpn_ops.all_anchors(base, (height, width), feat_stride).astype(np.float32)
    return anchors, np.int32(len(anchors))


def anchor_target_layer(
    rpn_cls_score: np.ndarray,
    gt_boxes: np.ndarray,
    im_info: np.ndarray,
    _feat_stride: Any,
    all_anchors: np.ndarray,
    num_anchors: int,
) -> Arrays:
    targets = rpn_ops.anchor_targets(all_anchors, gt_boxes, im_info)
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
    if cfg_key in ("TEST", b"TEST") and cfg.TEST.MODE == "top":
        return proposal_top_layer(rpn_cls_prob, rpn_bbox_pred, im_info, None, anchors, num_anchors)
    dets = rpn_ops.decode_outputs(anchors, rpn_cls_prob, rpn_bbox_pred, im_info)
    return rpn_ops.select_proposals(dets, im_info, cfg_key)


def proposal_top_layer(
    rpn_cls_prob: np.ndarray,
    rpn_bbox_pred: np.ndarray,
    im_info: np.ndarray,
    _feat_stride: Any,
    anchors: np.ndarray,
    num_anchors: int,
) -> Arrays:
    """The best RPN_TOP_N RoIs and their scores, without NMS. Too few are drawn with replacement."""
    dets = rpn_ops.decode_outputs(anchors, rpn_cls_prob, rpn_bbox_pred, im_info)
    top_n = cfg.TEST.RPN_TOP_N
    if len(dets) < top_n:
        return rpn_ops.as_rois(dets[current_rng().choice(len(dets), top_n, replace=True)])
    return rpn_ops.as_rois(rpn_ops.top_scoring(dets, top_n))


def proposal_target_layer(
    rpn_rois: np.ndarray, rpn_scores: np.ndarray, gt_boxes: np.ndarray, _num_classes: int
) -> Arrays:
    """RoIs, their scores, labels, targets, and inside and outside weights."""
    candidates = rpn_ops.append_gt_boxes(rpn_rois, gt_boxes) if cfg.TRAIN.USE_GT else rpn_rois
    scores = np.pad(np.ravel(rpn_scores), (0, len(candidates) - len(rpn_rois)))
    rows, (rois, *rest) = rpn_ops.proposal_targets(candidates, gt_boxes, _num_classes)
    return rois, scores[rows], *rest
