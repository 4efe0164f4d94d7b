"""`roi_data_layer.roidb` as faster-rcnn.pytorch has it, whose loader batches by aspect ratio."""

import numpy as np

from roikit.legacy import roidb as classic
from roikit.legacy.datasets.imdb import Roidb
from roikit.legacy.datasets.imdb import imdb as Imdb
from roikit.legacy.roidb import prepare_roidb as prepare_roidb

_RATIO_RANGE = (0.5, 2)  # its loader crops an image of any other shape


def combined_roidb(
    imdb_names: str, training: bool = True
) -> tuple[Imdb, Roidb, np.ndarray, np.ndarray]:
    """The imdb, the roidb, its entries' aspect ratios in rising order, and that order."""
    imdb, roidb = classic.combined_roidb(imdb_names)
    roidb = filter_roidb(roidb) if training else roidb
    return imdb, roidb, *rank_roidb_ratio(roidb)


def filter_roidb(roidb: Roidb) -> Roidb:
    """The entries that have an object."""
    return [entry for entry in roidb if len(entry["boxes"])]


def rank_roidb_ratio(roidb: Roidb) -> tuple[np.ndarray, np.ndarray]:
    """(N,) sorted widths over heights, and (N,) indices. It marks the entries that `need_crop`."""
    ratios = np.array([entry["width"] / entry["height"] for entry in roidb])
    limited = ratios.clip(*_RATIO_RANGE)
    for entry, is_cropped in zip(roidb, ratios != limited, strict=True):
        entry["need_crop"] = int(is_cropped)
    order = np.argsort(limited)
    return limited[order], order
