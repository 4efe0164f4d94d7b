"""`RoIDataLayer`: the order in which entries are served, in all three flavours."""

import contextlib
import itertools
import queue as queues
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from roikit.errors import RoikitError
from roikit.legacy import config
from roikit.legacy.config import Flavour, cfg, current_rng, thread_state
from roikit.legacy.datasets.imdb import Roidb
from roikit.legacy.layers import minibatch, read_ahead
from roikit.legacy.layers.caffe_layer import CaffeBlobs, CaffeLayer, fill_tops, reshape_tops
from roikit.legacy.layers.minibatch import Blobs
from roikit.utils.threads import prefetch


class RoIDataLayer(CaffeLayer):
    """Serves minibatches, as a Caffe layer (`set_roidb`) or as the TensorFlow ports' class."""

    _random = False
    _perm, _cur = np.empty(0, int), 0
    _prefetched: Iterator[Blobs] | None = None

    def __init__(
        self, roidb: Roidb | None = None, num_classes: int = 0, random: bool = False
    ) -> None:
        self._num_classes, self._random = num_classes, random
        if roidb is not None:
            self.set_roidb(roidb)

    def setup(self, bottom: CaffeBlobs, top: CaffeBlobs) -> None:
        self._num_classes = self._parameters()["num_classes"]
        data_shape = (cfg.TRAIN.IMS_PER_BATCH, 3, max(cfg.TRAIN.SCALES), cfg.TRAIN.MAX_SIZE)
        shapes: dict[str, tuple[int, ...]] = {"data": data_shape}
        if config.has_rpn("TRAIN"):
            shapes |= {"im_info": (1, 3), "gt_boxes": (1, 4)}
        else:
            shapes |= {"rois": (1, 5), "labels": (1,)}
            if cfg.TRAIN.BBOX_REG:
                for name in ("bbox_targets", "bbox_inside_weights", "bbox_outside_weights"):
                    shapes[name] = (1, 4 * self._num_classes)
        if len(top) < len(shapes):
            raise RoikitError(f"these settings need {len(shapes)} tops: {', '.join(shapes)}")
        self._name_to_top_map = {name: index for index, name in enumerate(shapes)}
        reshape_tops(top, shapes.values())

    def set_roidb(self, roidb: Roidb) -> None:
        if not any(len(entry["boxes"]) for entry in roidb) and (_skips_empty() or not roidb):
            raise RoikitError("the roidb has no entries to serve")
        self._roidb = roidb
        self._shuffle_roidb_inds()
        if config.flavour == Flavour.PY and cfg.TRAIN.USE_PREFETCH:
            self._prefetched = _Prefetcher(roidb, self._num_classes).blobs()

    def forward(self, bottom: CaffeBlobs = (), top: CaffeBlobs | None = None) -> Blobs:
        blobs = self._get_next_minibatch()
        if top is not None:
            fill_tops([top[self._name_to_top_map[name]] for name in blobs], blobs.values())
        return blobs

    def _shuffle_roidb_inds(self) -> None:
        # Validation passes `random`, so that its shuffles leave the global generator alone.
        rng = np.random.default_rng() if self._random else current_rng()
        if cfg.TRAIN.ASPECT_GROUPING and config.flavour != Flavour.FRTF:
            self._perm = _aspect_pairs(self._roidb, rng)
        else:
            self._perm = rng.permutation(len(self._roidb))
        self._cur = 0

    def _get_next_minibatch_inds(self) -> np.ndarray:
        count = cfg.TRAIN.IMS_PER_BATCH
        if _skips_empty():
            return np.array([self._next_with_boxes() for _ in range(count)])
        if self._cur + count >= len(self._roidb):  # so an epoch's last batch is never served
            self._shuffle_roidb_inds()
        self._cur += count
        return self._perm[self._cur - count : self._cur]

    def _get_next_minibatch(self) -> Blobs:
        if self._prefetched is not None:
            return next(self._prefetched)
        entries = [self._roidb[i] for i in self._get_next_minibatch_inds()]
        upcoming = self._perm[self._cur : self._cur + len(entries)]
        read_ahead.decode_ahead(entries, [self._roidb[i] for i in upcoming])
        return minibatch.get_minibatch(entries, self._num_classes)

    def _next_with_boxes(self) -> int:
        while True:
            index = int(self._perm[self._cur])
            self._cur += 1
            if self._cur >= len(self._roidb):
                self._shuffle_roidb_inds()
            if len(self._roidb[index]["boxes"]):
                return index


class _Prefetcher(RoIDataLayer):
    """py-faster-rcnn's worker process, as a thread: it never groups, and has its own generator."""

    def __init__(self, roidb: Roidb, num_classes: int) -> None:
        self._roidb, self._num_classes = roidb, num_classes
        self._shuffle_roidb_inds()
        np.random.seed(cfg.RNG_SEED)  # the original reseeds before it forks, so both sides do
        self._rng = np.random.RandomState(cfg.RNG_SEED)

    def blobs(self) -> Iterator[Blobs]:
        return prefetch(self.next_in_worker, itertools.count(), workers=1)

    def next_in_worker(self, _step: int = 0) -> Blobs:
        thread_state.rng = self._rng
        return self._get_next_minibatch()

    def _shuffle_roidb_inds(self) -> None:
        self._perm, self._cur = current_rng().permutation(len(self._roidb)), 0


class BlobFetcher(threading.Thread):
    """Fills `queue` with minibatches once it is started. In py-faster-rcnn it is a process."""

    def __init__(self, queue: Any, roidb: Roidb, num_classes: int) -> None:
        super().__init__(daemon=True)
        self._queue, self._layer = queue, _Prefetcher(roidb, num_classes)
        self._is_terminated = threading.Event()

    def run(self) -> None:
        blobs = None
        while not self._is_terminated.is_set():
            blobs = blobs or self._layer.next_in_worker()
            with contextlib.suppress(queues.Full):
                self._queue.put(blobs, timeout=0.1)
                blobs = None

    def terminate(self) -> None:
        self._is_terminated.set()


def _skips_empty() -> bool:
    return config.flavour == Flavour.FRTF and not cfg.TRAIN.HAS_RPN


def _aspect_pairs(roidb: Roidb, rng: Any) -> np.ndarray:
    """Shuffled pairs of wide or of tall entries. An odd one out comes last."""
    wide = np.array([entry["width"] >= entry["height"] for entry in roidb])
    order = np.concatenate([rng.permutation(np.flatnonzero(group)) for group in (wide, ~wide)])
    pairs = order[: len(order) // 2 * 2].reshape(-1, 2)
    return np.concatenate([pairs[rng.permutation(len(pairs))].ravel(), order[pairs.size :]])
