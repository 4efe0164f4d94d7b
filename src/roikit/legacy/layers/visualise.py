"""Looking at a minibatch."""

import os
from typing import Any

import numpy as np

from roikit import images
from roikit.legacy.box_ops import to_edges
from roikit.legacy.config import cfg
from roikit.legacy.layers.blob import channels_first


def vis_minibatch(
    im_blob: np.ndarray, rois_blob: np.ndarray, labels_blob: np.ndarray, overlaps: Any = None
) -> None:
    """Show each image with its RoIs. With no display, write them to output/minibatch.png."""
    import matplotlib.pyplot as plt

    from roikit.viz.drawing import GREEN, GREY, Overlay, draw_boxes, image_grid

    labels = np.ravel(labels_blob).astype(int)
    texts = [f"class {label}" for label in labels]
    if overlaps is not None:
        texts = [f"{text}, {iou:.2f}" for text, iou in zip(texts, overlaps, strict=True)]
    pictures = []
    for index, blob in enumerate(im_blob.transpose(0, 2, 3, 1) if channels_first() else im_blob):
        pixels = (blob + cfg.PIXEL_MEANS)[..., ::-1].round().clip(0, 255).astype(np.uint8)
        rows = np.flatnonzero(rois_blob[:, 0] == index)[::-1]  # so that foreground is on top
        colours = [GREEN if labels[row] else GREY for row in rows]
        captions = [texts[row] if labels[row] else "" for row in rows]
        overlay = Overlay(to_edges(rois_blob[rows, 1:]), colours, captions)
        pictures.append(draw_boxes(pixels, overlay))

    picture = image_grid(pictures, columns=2)
    if plt.get_backend().lower() == "agg":
        path = os.path.join(cfg.ROOT_DIR, "output", "minibatch.png")
        images.save(path, picture)
        print(f"Wrote the minibatch to {os.path.relpath(path)}")
    else:
        plt.imshow(picture)
        plt.show()
