"""The originals' recorded box arithmetic and RPN layers, replayed through their module names."""

import numpy as np

from roikit.legacy import inference
from roikit.legacy.config import cfg

from support import Port

TARGETS = ("labels", "bbox_targets", "bbox_inside_weights", "bbox_outside_weights")
PY, TF = "py-faster-rcnn", "tf-faster-rcnn"


def test_base_anchors(cases):
    for case in cases("boxes", "anchors"):
        from rpn.generate_anchors import generate_anchors

        case.check({"anchors": generate_anchors(case["base_size"], case["ratios"], case["scales"])})


def test_box_arithmetic(cases):
    from fast_rcnn.bbox_transform import bbox_transform, bbox_transform_inv, clip_boxes
    from utils.cython_bbox import bbox_overlaps

    for case in cases("boxes", "overlaps"):
        case.check({"iou": bbox_overlaps(case["boxes"], case["query"])})
    for case in cases("boxes", "transform"):
        case.check({"deltas": bbox_transform(case["boxes"], case["gt"])}, deltas=1e-4)
        boxes, deltas = case["boxes"], case["deltas"]
    for case in cases("boxes", "roundtrip"):
        case.check({"decoded": bbox_transform_inv(boxes, deltas)}, decoded=1e-3)
    for case in cases("boxes", "decode"):
        decoded = bbox_transform_inv(case["boxes"], case["deltas"])
        case.check({"decoded": decoded}, decoded=1e-3)
        case.check({"clipped": clip_boxes(decoded, case["im_shape"])}, clipped=1e-3)


def test_nms(cases):
    for case in cases("boxes", "nms"):
        from nms.cpu_nms import cpu_nms
        from nms.py_cpu_nms import py_cpu_nms

        for percent in (30, 50, 70):
            case.check({f"keep_cpu_{percent}": cpu_nms(case["dets"], percent / 100)})
            case.check({f"keep_python_{percent}": py_cpu_nms(case["dets"], percent / 100)})


def test_resizing(cases):
    for case in cases("boxes", "resize"):
        from utils.blob import prep_im_for_blob

        limits = int(case["target_size"]), int(case["max_size"])
        ims = (np.zeros((*size, 3), np.uint8) for size in case["in_hw"])
        resized = [prep_im_for_blob(im, cfg.PIXEL_MEANS, *limits) for im in ims]
        case.check({"out_hw": [im.shape[:2] for im, _ in resized]})
        case.check({"scale": [scale for _, scale in resized]})


def tf_anchors(size):
    from layer_utils.snippets import generate_anchors_pre

    anchors, count = generate_anchors_pre(*size, [16], cfg.ANCHOR_SCALES, cfg.ANCHOR_RATIOS)
    return anchors, count // np.prod(size)


def test_anchor_targets(cases):
    for case in cases("anchor_targets"):
        size, inputs = case["feature_hw"], (case["gt_boxes"], case["im_info"])
        if case.source == PY:
            from rpn.anchor_target_layer import AnchorTargetLayer

            params = {k: v for k, v in case.settings.items() if k in ("scales", "allowed_border")}
            blobs = Port.run(AnchorTargetLayer(), [np.zeros((1, 2, *size)), *inputs], **params)
        elif case.source == TF:
            from layer_utils.anchor_target_layer import anchor_target_layer

            blobs = anchor_target_layer(np.zeros((1, *size, 2)), *inputs, [16], *tf_anchors(size))
        else:
            from rpn_msr.anchor_target_layer_tf import anchor_target_layer

            blobs = anchor_target_layer(np.zeros((1, *size, 2)), *inputs, None, [16], [8, 16, 32])
        case.check(dict(zip(TARGETS, blobs, strict=False)), bbox_targets=1e-4)
        case.check_draws()


def test_proposals(cases):
    for case in cases("proposal_layer"):
        phase, outputs = case.settings["phase"], [case["cls_prob"], case["bbox_deltas"]]
        channels_last = [output.transpose(0, 2, 3, 1) for output in outputs]
        if case.source == PY:
            from rpn.proposal_layer import ProposalLayer

            layer = ProposalLayer()
            layer.phase = phase
            blobs = Port.run(layer, [*outputs, case["im_info"]], feat_stride=16)
        elif case.source == TF:
            from layer_utils.proposal_layer import proposal_layer

            anchors = tf_anchors(outputs[0].shape[2:])
            blobs = proposal_layer(*channels_last, case["im_info"][0], phase, [16], *anchors)
        else:
            from rpn_msr.proposal_layer_tf import proposal_layer

            blobs = [proposal_layer(*channels_last, case["im_info"], phase)]
        case.check(dict(zip(("rois", "scores"), blobs, strict=False)), rois=1e-3)


def test_proposal_targets(cases):
    for case in cases("proposal_targets"):
        rois, objects = case["in_rois"], case["gt_boxes"]
        if case.source == PY:
            from rpn.proposal_target_layer import ProposalTargetLayer

            blobs = Port.run(ProposalTargetLayer(), [rois, objects], num_classes=4)
        elif case.source == TF:
            from layer_utils.proposal_target_layer import proposal_target_layer

            sampled, _, *rest = proposal_target_layer(rois, rois[:, :1], objects, 4)
            blobs = [sampled, *rest]
        else:
            from rpn_msr.proposal_target_layer_tf import proposal_target_layer

            blobs = proposal_target_layer(rois, objects, 4)
        case.check(dict(zip(("rois", *TARGETS), blobs, strict=True)), bbox_targets=1e-4)
        case.check_draws()


def test_final_detections(cases):
    for case in cases("detect"):
        rois = case["rois"][:, 1:] / float(case["im_scale"])
        boxes = inference.final_boxes(rois, case["bbox_pred"], case["im_shape"])
        max_per_image = case.settings.get("max_per_image", 100)
        by_class = inference.detections_by_class(case["cls_prob"], boxes, max_per_image, 0.05)
        by_name = dict(zip(("platelets", "rbc", "wbc"), by_class, strict=True))
        case.check(by_name, **dict.fromkeys(by_name, 1e-3))
