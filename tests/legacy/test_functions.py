"""The originals' small functions that no recording covers, through their module names."""

from unittest import mock

import numpy as np
import pytest

from roikit.legacy import install
from roikit.legacy.config import cfg

from support import Port

# The second box overlaps the first by an IoU of exactly 0.5.
DETS = np.array([[0, 0, 9, 9, 0.9], [0, 0, 9, 4, 0.8], [20, 20, 29, 29, 0.95]], np.float32)


def test_box_layouts_count_both_ends():
    from datasets.ds_utils import xywh_to_xyxy, xyxy_to_xywh

    assert xywh_to_xyxy(np.array([[2, 3, 10, 1]])).tolist() == [[2, 3, 11, 3]]
    assert xyxy_to_xywh(np.array([[2, 3, 11, 3]])).tolist() == [[2, 3, 10, 1]]


@pytest.mark.parametrize("box", [[-1, 0, 5, 5], [6, 0, 5, 5], [0, 0, 20, 5], [0, 0, 5, 10]])
def test_validate_boxes_refuses_a_box_outside_the_image(box):
    from datasets.ds_utils import validate_boxes

    validate_boxes(np.array([[0, 0, 19, 9]]), width=20, height=10)
    with pytest.raises(AssertionError, match="20x10"):
        validate_boxes(np.array([[0, 0, 19, 9], box]), width=20, height=10)


def test_only_cpu_nms_drops_an_iou_equal_to_the_threshold():
    from fast_rcnn.nms_wrapper import nms
    from nms.gpu_nms import gpu_nms

    assert gpu_nms(DETS, 0.5, device_id=1) == nms(DETS, 0.5) == [2, 0, 1]
    assert gpu_nms(DETS, 0.49) == nms(DETS, 0.5, force_cpu=True) == [2, 0]


def test_apply_nms_treats_each_class_and_image_apart():
    from fast_rcnn.test import apply_nms

    background, cats = apply_nms([[[], []], [DETS, DETS[1:2]]], 0.5)
    assert background == [[], []]
    assert [dets.tolist() for dets in cats] == [DETS[[2, 0]].tolist(), DETS[1:2].tolist()]


def test_the_timer_gives_the_average_or_the_last_interval():
    from utils.timer import Timer

    timer = Timer()
    with mock.patch("utils.timer.time") as clock:
        clock.time.side_effect = [10, 12, 20, 26]
        timer.tic()
        assert timer.toc() == 2
        timer.tic()
        assert timer.toc(average=False) == 6
    assert (timer.calls, timer.total_time, timer.average_time) == (2, 8, 4)


@pytest.mark.parametrize(
    ("flavour", "axes"), [("py-faster-rcnn", (0, 3, 1, 2)), ("tf-faster-rcnn", (0, 1, 2, 3))]
)
def test_images_are_padded_into_the_flavours_layout(flavour, axes):
    install(flavour)
    from utils.blob import im_list_to_blob

    wide, tall = np.arange(24).reshape(2, 4, 3), np.ones((5, 1, 3))
    expected = np.zeros((2, 5, 4, 3), np.float32)
    expected[0, :2], expected[1, :, :1] = wide, tall
    np.testing.assert_array_equal(
        im_list_to_blob([wide, tall]), expected.transpose(axes), strict=True
    )


def test_top_mode_keeps_the_best_anchors_without_nms():
    install("tf-faster-rcnn")
    from layer_utils.proposal_layer import proposal_layer
    from layer_utils.proposal_top_layer import proposal_top_layer

    anchors = np.array([[0, 0, 9, 9], [30, 30, 39, 39], [0, 0, 9, 10]], np.float32)
    probabilities = np.array([0.25, 0.75, 0.125, 0.75, 0.25, 0.875]).reshape(1, 1, 1, 6)
    outputs = probabilities, np.zeros((1, 1, 1, 12), np.float32), np.array([50, 50, 1])
    cfg.TEST.update(MODE="top", RPN_TOP_N=2)
    for rois, scores in (
        proposal_top_layer(*outputs, [16], anchors, 3),
        proposal_layer(*outputs, b"TEST", [16], anchors, 3),
    ):
        assert rois.tolist() == [[0, 0, 0, 10, 11], [0, 0, 0, 10, 10]]  # decoding adds a pixel
        assert scores.tolist() == [[0.875], [0.75]]

    cfg.TEST.RPN_TOP_N = 7
    np.random.seed(3)
    scores = proposal_top_layer(*outputs, [16], anchors, 3)[1]
    drawn = np.random.RandomState(3).choice(3, 7)
    assert scores.ravel().tolist() == probabilities.ravel()[3:][drawn].tolist()


def test_reshape_and_backward_leave_the_blobs_alone():
    from roi_data_layer.layer import RoIDataLayer
    from rpn.anchor_target_layer import AnchorTargetLayer
    from rpn.proposal_layer import ProposalLayer
    from rpn.proposal_target_layer import ProposalTargetLayer

    bottom, top = Port(np.ones(2)), Port(np.ones(3))
    for layer in (RoIDataLayer(), AnchorTargetLayer(), ProposalLayer(), ProposalTargetLayer()):
        layer.reshape([bottom], [top])
        layer.backward([top], [True], [bottom])
    assert (bottom.data.tolist(), top.data.tolist()) == ([1, 1], [1, 1, 1])
