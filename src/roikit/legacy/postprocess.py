"""From a network's scores and deltas to the originals' final detections."""

from typing import Any

import numpy as np

from roikit.legacy import config
from roikit.legacy.config import cfg
from roikit.legacy.defaults import Flavour
from roikit.legacy.geometry import bbox_transform_inv, clip_boxes, nms


def final_boxes(rois: np.ndarray, deltas: np.ndarray, im_shape: Any) -> np.ndarray:
    """(R, 4K) boxes from (R, 4) RoIs in the image's own pixels and their (R, 4K) deltas."""
    if not cfg.TEST.BBOX_REG:
        return np.tile(rois, deltas.shape[1] // 4)
    boxes = bbox_transform_inv(rois, deltas)
    if config.flavour == Flavour.PY:
        return clip_boxes(boxes, im_shape)
    lowest = np.tile([0, 0, -np.inf, -np.inf], deltas.shape[1] // 4)
    highest = np.tile([np.inf, np.inf, im_shape[1] - 1, im_shape[0] - 1], deltas.shape[1] // 4)
    return boxes.clip(lowest, highest).astype(boxes.dtype)


def detections_by_class(
    scores: np.ndarray, boxes: np.ndarray, max_per_image: int, thresh: float
) -> list[np.ndarray]:
    """For each class after the background, (N, 5) boxes and scores, from (R, K) and (R, 4K)."""
    found = []
    for label in range(1, scores.shape[1]):
        dets = np.column_stack([boxes[:, 4 * label : 4 * label + 4], scores[:, label]])
        dets = dets[scores[:, label] > thresh].astype(np.float32)
        found.append(dets[nms(dets, cfg.TEST.NMS)])
    every_score = np.sort(np.concatenate([dets[:, 4] for dets in found]))
    if 0 < max_per_image < len(every_score):
        return [dets[dets[:, 4] >= every_score[-max_per_image]] for dets in found]
    return found


def apply_nms(all_boxes: Any, thresh: float) -> list[list[Any]]:
    """`all_boxes[class][image]`, less what NMS removes."""
    return [
        [dets[nms(dets, thresh, force_cpu=True)] if len(dets) else [] for dets in by_image]
        for by_image in all_boxes
    ]
