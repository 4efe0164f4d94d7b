"""Box arithmetic in the originals' inclusive coordinates."""

from typing import Any

import numpy as np

from roikit import boxes as core
from roikit.legacy.config import cfg
from roikit.roidb.classic_files import TO_EDGES, filter_small_boxes, unique_boxes
from roikit.targets.anchors import rounded_anchors

__all__ = ["filter_small_boxes", "unique_boxes"]

# The originals do not clamp dw and dh. This only keeps float32 finite, far outside any image.
_MAX_LOG_SCALE = 70.0


def to_edges(inclusive: Any) -> np.ndarray:
    """Inclusive (N, 4+) boxes as (N, 4) float64 pixel edges, the core's convention."""
    corners = np.asarray(inclusive, np.float64)
    return corners[:, :4] + TO_EDGES if corners.size else np.empty((0, 4))


def bbox_overlaps(boxes: np.ndarray, query_boxes: np.ndarray) -> np.ndarray:
    """(N, 4), (K, 4) -> (N, K) IoU."""
    return core.iou(to_edges(query_boxes), to_edges(boxes)).T


def bbox_transform(ex_rois: np.ndarray, gt_rois: np.ndarray) -> np.ndarray:
    """(N, 4), (N, 4) -> (N, 4) deltas."""
    deltas = core.encode(to_edges(ex_rois), to_edges(gt_rois))
    return deltas.astype(np.float32) if ex_rois.dtype == gt_rois.dtype == np.float32 else deltas


def bbox_transform_inv(boxes: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """(N, 4), (N, 4K) -> (N, 4K). As in the originals, x2 and y2 come out one pixel larger."""
    anchors = to_edges(boxes).astype(deltas.dtype)[:, None]
    by_class = deltas.reshape(len(deltas), deltas.shape[1] // 4, 4)
    return core.decode(anchors, by_class, _MAX_LOG_SCALE).reshape(deltas.shape)


def clip_boxes(boxes: np.ndarray, im_shape: Any) -> np.ndarray:
    """Clip (N, 4K) `boxes` in place to an image of (height, width)."""
    by_class = boxes.reshape(len(boxes), boxes.shape[1] // 4, 4)
    boxes[...] = core.clip(by_class, im_shape[1] - 1, im_shape[0] - 1).reshape(boxes.shape)
    return boxes


def generate_anchors(
    base_size: int = 16, ratios: Any = (0.5, 1, 2), scales: Any = (8, 16, 32)
) -> np.ndarray:
    """(A, 4) anchors of the first cell."""
    return rounded_anchors(base_size, ratios, scales) - TO_EDGES


def xywh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4] - 1])


def xyxy_to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:4] - boxes[:, :2] + 1])


def validate_boxes(boxes: np.ndarray, width: int = 0, height: int = 0) -> None:
    start, end = boxes[:, :2], boxes[:, 2:4]
    valid = ((start >= 0) & (end >= start) & (end < (width, height))).all(axis=1)
    if not valid.all():
        raise AssertionError(f"{boxes[~valid][0]} is no box inside a {width}x{height} image")


def nms(dets: np.ndarray, thresh: float, force_cpu: bool = False) -> list[int]:
    """Indices of the (N, 5) boxes and scores that NMS keeps, best first."""
    return greedy_nms(dets, thresh, drop_equal=force_cpu or not cfg.USE_GPU_NMS)


def cpu_nms(dets: np.ndarray, thresh: float) -> list[int]:
    return greedy_nms(dets, thresh, drop_equal=True)


def py_cpu_nms(dets: np.ndarray, thresh: float) -> list[int]:
    return greedy_nms(dets, thresh, drop_equal=False)


def gpu_nms(dets: np.ndarray, thresh: float, device_id: int = 0) -> list[int]:
    return greedy_nms(dets, thresh, drop_equal=False)


def greedy_nms(dets: np.ndarray, thresh: float, drop_equal: bool, top_n: int = 0) -> list[int]:
    """Indices kept, on float32 IoUs. The originals' versions differ on an IoU equal to `thresh`."""
    if len(dets) == 0:
        return []
    order = np.argsort(-dets[:, 4], kind="stable")
    columns = to_edges(dets[order]).T.copy()
    keep: list[int] = []
    while len(order) and (top_n <= 0 or len(keep) < top_n):
        keep.append(int(order[0]))
        iou = core.iou(columns.T[:1], columns.T)[0].astype(np.float32)
        survives = iou < np.float64(thresh) if drop_equal else iou <= np.float32(thresh)
        survives[0] = False
        order, columns = order[survives], columns.compress(survives, axis=1)
    return keep
