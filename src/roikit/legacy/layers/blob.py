"""Images as the originals' networks take them: BGR, float32, less the mean, then resized."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from roikit.legacy import config
from roikit.legacy.defaults import Flavour


def scale_for(shape: Sequence[int], target_size: float, max_size: float) -> float:
    """The one factor by which both sides of an image are resized."""
    short, long = sorted(shape[:2])
    scale = target_size / short
    return float(max_size / long if round(scale * long) > max_size else scale)


def prep_im_for_blob(
    im: np.ndarray, pixel_means: Any, target_size: float, max_size: float
) -> tuple[np.ndarray, float]:
    scale = scale_for(im.shape, target_size, max_size)
    centred = im.astype(np.float32)
    centred -= np.asarray(pixel_means, np.float32)
    return cv2.resize(centred, None, fx=scale, fy=scale), scale


def im_list_to_blob(ims: Sequence[np.ndarray]) -> np.ndarray:
    """(H, W, 3) images, padded with zeros, in the flavour's layout."""
    height, width = np.max([im.shape[:2] for im in ims], axis=0)
    blob = np.zeros((len(ims), height, width, 3), np.float32)
    for page, im in zip(blob, ims, strict=True):
        page[: im.shape[0], : im.shape[1]] = im
    return blob.transpose(0, 3, 1, 2) if channels_first() else blob


def blob_of(pictures: Sequence[np.ndarray], scales: Sequence[float], means: Any) -> np.ndarray:
    """What those two give for uint8 RGB `pictures`, but resized straight into the blob."""
    sizes = [
        [round(side * scale) for side in picture.shape[:2]]
        for picture, scale in zip(pictures, scales, strict=True)
    ]
    padded = np.max(sizes, axis=0).tolist()
    allocate = np.empty if all(size == padded for size in sizes) else np.zeros
    page_shape = (3, *padded) if channels_first() else (*padded, 3)
    blob = allocate((len(pictures), *page_shape), np.float32)
    bgr_means = np.broadcast_to(np.ravel(means).astype(np.float32), 3)

    for page, picture, scale, (rows, columns) in zip(blob, pictures, scales, sizes, strict=True):
        if channels_first():
            for out, plane, mean in zip(page, cv2.split(picture)[::-1], bgr_means, strict=True):
                cv2.resize(plane - mean, None, out[:rows, :columns], scale, scale)
        else:
            flat = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR).reshape(len(picture), -1)
            centred = flat - np.tile(bgr_means, picture.shape[1])
            cv2.resize(centred.reshape(picture.shape), None, page[:rows, :columns], scale, scale)
    return blob


def channels_first() -> bool:
    return config.flavour == Flavour.PY
