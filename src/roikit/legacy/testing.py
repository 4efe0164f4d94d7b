"""`fast_rcnn.test` and `rpn.generate`. A `net` is a `roikit.Detector`; torch loads on first use."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from roikit import images
from roikit.detections import Detections
from roikit.errors import RoikitError, SettingsError
from roikit.legacy import config
from roikit.legacy.config import cfg, get_output_dir
from roikit.legacy.datasets.imdb import imdb as Imdb
from roikit.legacy.datasets.pascal_voc import write_pickle
from roikit.legacy.defaults import Flavour
from roikit.legacy.geometry import edges
from roikit.legacy.layers.blob import scale_for
from roikit.legacy.postprocess import apply_nms, detections_by_class, final_boxes
from roikit.roidb import class_names
from roikit.utils.console import track

if TYPE_CHECKING:
    from roikit.inference import Detector
    from roikit.legacy.forward import Forward

__all__ = ["apply_nms", "im_detect", "im_proposals", "imdb_proposals", "test_net"]

_BEST_ROI_AREA = 224**2
_SHOWN_SCORE = 0.3


def im_detect(
    net: "Detector", im: np.ndarray, boxes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """(R, K) scores and (R, 4K) boxes for a BGR image, from its RPN or else from (R, 4) `boxes`."""
    if boxes is None or uses_rpn():
        forward = _at_only_scale(net, im)
        rois = forward.proposals()[0]
        outputs = forward.outputs(rois)
    else:
        rois, outputs = _on_given_boxes(net, im, np.asarray(boxes, np.float64).reshape(-1, 4))
    deltas = outputs[..., :4].reshape(len(rois), 4 * outputs.shape[1])
    return outputs[..., 4], final_boxes(rois, deltas, im.shape)


def im_proposals(net: "Detector", im: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(R, 4) boxes and (R, 1) scores for a BGR image."""
    return _at_only_scale(net, im).proposals()


def imdb_proposals(net: "Detector", imdb: Imdb) -> list[np.ndarray]:
    return [im_proposals(net, _bgr(imdb, i))[0] for i in track(range(imdb.num_images), "Proposing")]


def test_net(
    net: "Detector", imdb: Imdb, max_per_image: int = 100, thresh: float = 0.05, vis: bool = False
) -> None:
    """Write detections.pkl and evaluate it. With `vis`, pictures are written beside it."""
    folder, columns = get_output_dir(imdb, net), _label_of_each_class(net, imdb)
    all_boxes: list[list[Any]] = [[[] for _ in range(imdb.num_images)] for _ in imdb.classes]
    for i in track(range(imdb.num_images), "Detecting"):
        im = _bgr(imdb, i)
        given = None if uses_rpn() else imdb.roidb[i]["boxes"][imdb.roidb[i]["gt_classes"] == 0]
        found = detections_by_class(*im_detect(net, im, given), max_per_image, thresh)
        for number, label in enumerate(columns, 1):
            all_boxes[number][i] = found[label] if label >= 0 else np.empty((0, 5), np.float32)
        if vis:
            _draw(os.path.join(folder, "vis", f"{i}.jpg"), im, found, net.classes)
    write_pickle(os.path.join(folder, "detections.pkl"), all_boxes)
    imdb.evaluate_detections(all_boxes, folder)


def uses_rpn() -> bool:
    return config.flavour == Flavour.TF or bool(cfg.TEST.HAS_RPN)


def _bgr(imdb: Imdb, i: int) -> np.ndarray:
    return images.decode(imdb.image_path_at(i))[..., ::-1]


def _scales(im: np.ndarray) -> list[float]:
    return [scale_for(im.shape, size, cfg.TEST.MAX_SIZE) for size in cfg.TEST.SCALES]


def _forward(net: "Detector", im: np.ndarray, scale: float) -> "Forward":
    from roikit.legacy.forward import Forward

    return Forward(net, im, scale)


def _at_only_scale(net: "Detector", im: np.ndarray) -> "Forward":
    if len(cfg.TEST.SCALES) != 1:
        raise SettingsError("with an RPN, TEST.SCALES must hold one scale")
    return _forward(net, im, _scales(im)[0])


def _on_given_boxes(net: "Detector", im: np.ndarray, rois: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each RoI is seen at the scale that suits it. Those that share their cells share a result."""
    scales = np.array(_scales(im))
    areas = (rois[:, 2:] - rois[:, :2] + 1).prod(axis=1)
    level = np.abs(areas[:, None] * scales**2 - _BEST_ROI_AREA).argmin(axis=1)
    first = copy_of = np.arange(len(rois))
    if dedup := cfg.get("DEDUP_BOXES", 0):
        cells = np.column_stack([level, np.round(rois * scales[level, None] * dedup)])
        _, first, copy_of = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    outputs = np.zeros((len(rois), 1 + len(net.classes), 5), np.float32)
    for own in np.unique(level):
        rows = first[level[first] == own]
        outputs[rows] = _forward(net, im, float(scales[own])).outputs(rois[rows])
    return rois[first[copy_of.ravel()]], outputs[first[copy_of.ravel()]]


def _label_of_each_class(net: "Detector", imdb: Imdb) -> np.ndarray:
    """By name or, where no names agree, by place as in the originals. -1 if the net lacks it."""
    labels = class_names.lookup(imdb.classes[1:], net.classes)
    if (labels >= 0).any():
        return labels
    if len(labels) != len(net.classes):
        raise RoikitError(f"the net's classes ({', '.join(net.classes)}) are not {imdb.name}'s")
    return np.arange(len(labels))


def _draw(path: str, im: np.ndarray, by_class: list[np.ndarray], classes: tuple[str, ...]) -> None:
    from roikit.viz.drawing import draw_detections

    rows = np.concatenate(by_class)
    labels = np.repeat(np.arange(len(by_class)), list(map(len, by_class)))
    found = Detections(edges(rows), rows[:, 4], labels)[rows[:, 4] > _SHOWN_SCORE]
    images.save(path, draw_detections(im[..., ::-1], found, classes))
