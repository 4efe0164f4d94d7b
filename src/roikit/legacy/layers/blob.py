"""Images as the originals' networks take them: BGR, float32, minus the mean, then resized."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from roikit.legacy import config
from roikit.legacy.defaults import Flavour


def resize_scale(shape: Sequence[int], target_size: float, max_size: float) -> float:
    """The one factor by which both sides of an image are resized. jwyang's has no limit."""
    short, long = sorted(shape[:2])
    scale = target_size / short
    is_limited = config.flavour != Flavour.JWYANG and round(scale * long) > max_size
    return float(max_size / long if is_limited else scale)


def prep_im_for_blob(
    im: np.ndarray, pixel_means: Any, target_size: float, max_size: float
) -> tuple[np.ndarray, float]:
    scale = resize_scale(im.shape, target_size, max_size)
    centred = im.astype(np.float32)
    centred -= np.asarray(pixel_means, np.float32)
    return cv2.resize(centred, None, fx=scale, fy=scale), scale


def im_list_to_blob(ims: Sequence[np.ndarray]) -> np.ndarray:
    """(H, W, 3) images zero-padded into (N, 3, H, W), or (N, H, W, 3) for TensorFlow."""
    height, width = np.max([im.shape[:2] for im in ims], axis=0)
    blob = np.zeros((len(ims), height, width, 3), np.float32)
    for slot, im in zip(blob, ims, strict=True):
        slot[: im.shape[0], : im.shape[1]] = im
    return blob.transpose(0, 3, 1, 2) if channels_first() else blob


def resize_into_blob(ims: Sequence[np.ndarray], scales: Sequence[float], means: Any) -> np.ndarray:
    """The padded blob of uint8 RGB images: the two functions above, without their copies."""
    sizes = [
        [round(side * scale) for side in im.shape[:2]]
        for im, scale in zip(ims, scales, strict=True)
    ]
    padded = np.max(sizes, axis=0).tolist()
    allocate = np.empty if all(size == padded for size in sizes) else np.zeros
    slot_shape = (3, *padded) if channels_first() else (*padded, 3)
    blob = allocate((len(ims), *slot_shape), np.float32)
    bgr_means = np.broadcast_to(np.ravel(means).astype(np.float32), 3)

    for slot, im, scale, (rows, columns) in zip(blob, ims, scales, sizes, strict=True):
        if channels_first():
            for out, plane, mean in zip(slot, cv2.split(im)[::-1], bgr_means, strict=True):
                cv2.resize(plane - mean, None, out[:rows, :columns], scale, scale)
        else:
            flat = cv2.cvtColor(im, cv2.COLOR_RGB2BGR).reshape(len(im), -1)
            centred = flat - np.tile(bgr_means, im.shape[1])
            cv2.resize(centred.reshape(im.shape), None, slot[:rows, :columns], scale, scale)
    return blob


def channels_first() -> bool:
    return config.flavour == Flavour.PY
