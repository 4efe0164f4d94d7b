"""The RPN layers as py-faster-rcnn's Caffe classes, and as Faster-RCNN_TF's functions."""

from typing import Any

import numpy as np

from roikit.legacy.geometry import generate_anchors
from roikit.legacy.layers import rpn
from roikit.legacy.layers.caffe_layer import CaffeLayer, Ports, fill, shape
from roikit.legacy.layers.rpn import Arrays


class _OnAnchors(CaffeLayer):
    def setup(self, bottom: Ports, top: Ports) -> None:
        parameters = self._parameters()
        self._feat_stride = parameters.get("feat_stride", 16)
        self._allowed_border = parameters.get("allowed_border", 0)
        self._anchors = generate_anchors(scales=parameters.get("scales", (8, 16, 32)))
        self._num_anchors = len(self._anchors)

    def _all_anchors(self, scores: np.ndarray) -> np.ndarray:
        return rpn.all_anchors(self._anchors, scores.shape[-2:], self._feat_stride)


class AnchorTargetLayer(_OnAnchors):
    """Bottoms: scores, gt_boxes, im_info. Tops: labels, targets, inside and outside weights."""

    def setup(self, bottom: Ports, top: Ports) -> None:
        super().setup(bottom, top)
        height, width = bottom[0].data.shape[-2:]
        count = self._num_anchors
        shape(top, [(1, 1, count * height, width)] + [(1, 4 * count, height, width)] * 3)

    def forward(self, bottom: Ports, top: Ports) -> None:
        scores, gt_boxes, im_info = (own.data for own in bottom[:3])
        anchors = self._all_anchors(scores)
        targets = rpn.anchor_targets(anchors, gt_boxes, im_info, self._allowed_border)
        fill(top, targets.blobs(scores.shape[-2:], channels_first=True))


class ProposalLayer(_OnAnchors):
    """Bottoms: probabilities, deltas, im_info. Tops: RoIs and, if there is a second, scores."""

    def setup(self, bottom: Ports, top: Ports) -> None:
        super().setup(bottom, top)
        shape(top, [(1, 5), (1, 1, 1, 1)])

    def forward(self, bottom: Ports, top: Ports) -> None:
        scores, deltas = (own.data.transpose(0, 2, 3, 1) for own in bottom[:2])
        dets = rpn.decoded(self._all_anchors(bottom[0].data), scores, deltas, bottom[2].data)
        fill(top, rpn.proposals(dets, bottom[2].data, self.phase))


class ProposalTargetLayer(CaffeLayer):
    """Bottoms: RoIs, gt_boxes. Tops: RoIs, labels, targets, inside and outside weights."""

    def setup(self, bottom: Ports, top: Ports) -> None:
        self._num_classes = self._parameters()["num_classes"]
        shape(top, [(1, 5), (1, 1)] + [(1, 4 * self._num_classes)] * 3)

    def forward(self, bottom: Ports, top: Ports) -> None:
        fill(top, proposal_target_layer(bottom[0].data, bottom[1].data, self._num_classes))


def anchor_target_layer(
    rpn_cls_score: np.ndarray,
    gt_boxes: np.ndarray,
    im_info: np.ndarray,
    data: Any = None,
    _feat_stride: Any = (16,),
    anchor_scales: Any = (4, 8, 16, 32),
) -> Arrays:
    """`rpn_cls_score` is (1, H, W, 2A), but the results are channels first."""
    map_size = rpn_cls_score.shape[1:3]
    anchors = rpn.all_anchors(generate_anchors(scales=anchor_scales), map_size, _feat_stride)
    return rpn.anchor_targets(anchors, gt_boxes, im_info).blobs(map_size, channels_first=True)


def proposal_layer(
    rpn_cls_prob_reshape: np.ndarray,
    rpn_bbox_pred: np.ndarray,
    im_info: np.ndarray,
    cfg_key: Any,
    _feat_stride: Any = (16,),
    anchor_scales: Any = (8, 16, 32),
) -> np.ndarray:
    """(R, 5) RoIs from channels-last outputs."""
    base = generate_anchors(scales=anchor_scales)
    anchors = rpn.all_anchors(base, rpn_bbox_pred.shape[1:3], _feat_stride)
    dets = rpn.decoded(anchors, rpn_cls_prob_reshape, rpn_bbox_pred, im_info)
    return rpn.proposals(dets, im_info, cfg_key)[0]


def proposal_target_layer(rpn_rois: np.ndarray, gt_boxes: np.ndarray, _num_classes: int) -> Arrays:
    return rpn.proposal_targets(rpn.with_objects(rpn_rois, gt_boxes), gt_boxes, _num_classes)[1]
