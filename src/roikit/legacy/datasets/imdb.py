"""The base class of image databases. A roidb is a list with one dict for each image."""

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from roikit import boxes as core
from roikit import images
from roikit.errors import RoikitError, SettingsError
from roikit.legacy.box_ops import to_edges
from roikit.legacy.config import cfg
from roikit.metrics import recall
from roikit.roidb.classic_files import TO_EDGES
from roikit.targets.match import match
from roikit.utils.console import warn
from roikit.utils.outputs import atomic_write

Entry = dict[str, Any]
Roidb = list[Entry]

BACKGROUND = "__background__"
BASE_CONFIG = {"cleanup": True, "use_salt": True, "min_size": 2}

_RECALL_SIZES = {
    **recall.SIZES,
    "96-128": (96, 128),
    "128-256": (128, 256),
    "256-512": (256, 512),
    "512-inf": (512, 1e5),
}


class imdb:
    _classes: Sequence[str] = ()

    def __init__(self, name: str, classes: Sequence[str] | None = None) -> None:
        self._name = name
        if classes:
            self._classes = classes
        self._image_index: list[Any] = []
        self._roidb: Roidb | None = None
        self._roidb_handler: Callable[[], Roidb] = self.default_roidb
        self.config: dict[str, Any] = {}

    @property
    def name(self) -> str:
        return self._name

    @property
    def classes(self) -> Sequence[str]:
        return self._classes

    @property
    def num_classes(self) -> int:
        return len(self._classes)  # with the background

    @property
    def image_index(self) -> list[Any]:
        return self._image_index

    @property
    def num_images(self) -> int:
        return len(self.image_index)

    @property
    def roidb_handler(self) -> Callable[[], Roidb]:
        return self._roidb_handler

    @roidb_handler.setter
    def roidb_handler(self, handler: Callable[[], Roidb]) -> None:
        self._roidb_handler = handler

    @property
    def roidb(self) -> Roidb:
        if self._roidb is None:
            self._roidb = self.roidb_handler()
        return self._roidb

    @property
    def cache_path(self) -> str:
        """A cache folder for subclasses. Ours keep nothing there, so nothing can go stale."""
        folder = os.path.abspath(os.path.join(cfg.DATA_DIR, "cache"))
        os.makedirs(folder, exist_ok=True)
        return folder

    def set_proposal_method(self, method: str) -> None:
        handler = getattr(self, f"{method}_roidb", None)
        if handler is None:
            raise SettingsError(f"{self.name} has no proposal method {method!r}")
        self.roidb_handler = handler

    def default_roidb(self) -> Roidb:
        raise NotImplementedError("choose a roidb with set_proposal_method")

    def image_path_at(self, i: int) -> str:
        raise NotImplementedError

    def image_id_at(self, i: int) -> Any:
        return i

    def evaluate_detections(self, all_boxes: Any, output_dir: str | None = None) -> None:
        """Score `all_boxes[class][image]`, each (N, 5) boxes and scores."""
        raise NotImplementedError

    def competition_mode(self, on: bool) -> None:
        """Keep the result files, under their plain names."""
        self.config.update(use_salt=not on, cleanup=not on)

    def append_flipped_images(self) -> None:
        """Append a mirrored copy of every entry. A second call changes nothing."""
        if any(entry.get("flipped") for entry in self.roidb):
            return
        for i, (entry, width) in enumerate(zip(self.roidb[:], self._get_widths(), strict=True)):
            mirrored = core.mirror(to_edges(entry["boxes"]), width) - TO_EDGES
            if entry["boxes"].dtype.kind == "u" and (mirrored < 0).any():
                warn(f"{self.image_path_at(i)}: a box passes the right edge; its mirror is clipped")
                mirrored = mirrored.clip(min=0)
            shared = {key: entry[key] for key in ("gt_overlaps", "gt_classes")}
            flipped = {"boxes": mirrored.astype(entry["boxes"].dtype), **shared, "flipped": True}
            self.roidb.append(flipped)
        self._image_index = self._image_index * 2

    def create_roidb_from_box_list(
        self, box_list: Sequence[np.ndarray], gt_roidb: Roidb | None
    ) -> Roidb:
        """A roidb of each image's (N, 4) proposals, with their overlaps with `gt_roidb`."""
        if len(box_list) != self.num_images:
            counts = f"{len(box_list)} images, but {self.name} has {self.num_images}"
            raise RoikitError(f"there are proposals for {counts}")
        roidb = []
        for i, boxes in enumerate(box_list):
            classes, overlaps = np.zeros(len(boxes), np.int32), np.zeros(len(boxes))
            if gt_roidb is not None and len(gt_roidb[i]["boxes"]):
                closest = match(core.iou(to_edges(gt_roidb[i]["boxes"]), to_edges(boxes)))
                classes, overlaps = gt_roidb[i]["gt_classes"][closest.objects], closest.overlaps
            gt_overlaps = _overlap_matrix(classes, overlaps, self.num_classes)
            zeros = np.zeros(len(boxes))
            roidb.append(_entry(boxes, zeros, gt_overlaps, zeros))
        return roidb

    @staticmethod
    def merge_roidbs(a: Roidb, b: Roidb) -> Roidb:
        """Append each entry's rows of `b` to those of `a`, and return `a`."""
        for entry, extra in zip(a, b, strict=True):
            for key in ("boxes", "gt_classes", "seg_areas"):
                if key in entry:
                    entry[key] = np.concatenate([entry[key], extra[key]])
            both = [entry["gt_overlaps"], extra["gt_overlaps"]]
            entry["gt_overlaps"] = scipy.sparse.vstack(both, format="csr")
        return a

    def evaluate_recall(
        self,
        candidate_boxes: Sequence[np.ndarray] | None = None,
        thresholds: Any = None,
        area: str = "all",
        limit: int | None = None,
    ) -> dict[str, Any]:
        """The recall of the roidb's proposals, or of `candidate_boxes`, at each IoU threshold."""
        if area not in _RECALL_SIZES:
            raise SettingsError(f"area must be one of {', '.join(_RECALL_SIZES)}, not {area!r}")
        best_overlaps, num_missed = [np.empty(0)], 0
        for i, entry in enumerate(self.roidb):
            unflipped = entry if "seg_areas" in entry else self.roidb[i - len(self.roidb) // 2]
            objects = (entry["gt_classes"] > 0) & (to_dense(entry["gt_overlaps"]).max(axis=1) == 1)
            objects &= recall.in_size_range(unflipped["seg_areas"], _RECALL_SIZES[area])
            candidates = proposals_of(entry) if candidate_boxes is None else candidate_boxes[i]
            proposals = to_edges(candidates)[:limit]
            if len(proposals):
                gt_boxes = to_edges(entry["boxes"][objects])
                best_overlaps.append(recall.best_overlaps(gt_boxes, proposals))
            else:
                num_missed += objects.sum()  # counted, but not listed among the overlaps
        overlaps = np.sort(np.concatenate(best_overlaps))
        thresholds = recall.THRESHOLDS.copy() if thresholds is None else thresholds
        recalls = recall.recalls(np.append(overlaps, np.full(num_missed, -1)), thresholds)
        ar = recalls.mean()
        return {"ar": ar, "recalls": recalls, "thresholds": thresholds, "gt_overlaps": overlaps}

    def _gt_entry(self, boxes: np.ndarray, classes: Any, areas: Any) -> Entry:
        """The roidb entry of (G, 4) inclusive ground-truth boxes, truncated to whole pixels."""
        dtype = np.uint16 if boxes.max(initial=0) < 2**16 else np.uint32
        gt_overlaps = _overlap_matrix(np.array(classes, int), np.ones(len(boxes)), self.num_classes)
        return _entry(boxes.astype(dtype), classes, gt_overlaps, areas)

    def _get_widths(self) -> list[int]:
        return [images.read_header(self.image_path_at(i)).size[0] for i in range(self.num_images)]


def set_classes(dataset: imdb, names: Sequence[str] | None) -> None:
    """Give the dataset these classes, in this order, if there are any."""
    if names:
        dataset._classes = (BACKGROUND, *(names[1:] if "background" in names[0] else names))


def to_dense(overlaps: Any) -> np.ndarray:
    return overlaps.toarray() if scipy.sparse.issparse(overlaps) else np.asarray(overlaps)


def proposals_of(entry: Entry) -> np.ndarray:
    return entry["boxes"][entry["gt_classes"] == 0]


def write_pickle(path: str, value: object) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(pickle.dumps(value))


def _entry(boxes: np.ndarray, classes: Any, gt_overlaps: Any, areas: Any) -> Entry:
    return {
        "boxes": boxes,
        "gt_classes": np.array(classes, np.int32),
        "gt_overlaps": gt_overlaps,
        "flipped": False,
        "seg_areas": np.array(areas, np.float32),
    }


def _overlap_matrix(classes: np.ndarray, overlaps: np.ndarray, num_classes: int) -> Any:
    """Sparse (N, K): each row's overlap, in the column of its class."""
    nonzero = overlaps > 0
    row_starts = np.concatenate([[0], np.cumsum(nonzero)])
    columns = (overlaps[nonzero].astype(np.float32), classes[nonzero], row_starts)
    return scipy.sparse.csr_matrix(columns, shape=(len(overlaps), num_classes))
