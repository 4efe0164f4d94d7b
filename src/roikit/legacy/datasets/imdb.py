"""The base class of image databases. A roidb is a list with one dict for each image."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from roikit import boxes as core
from roikit import images
from roikit.errors import RoikitError, SettingsError
from roikit.legacy.config import cfg
from roikit.legacy.geometry import edges
from roikit.metrics import recall
from roikit.roidb.classic_files import TO_EDGES
from roikit.targets.match import match
from roikit.utils.console import warn

Entry = dict[str, Any]
Roidb = list[Entry]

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
        """The background is counted."""
        return len(self._classes)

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
        """For subclasses. These classes keep nothing there, so nothing can go stale."""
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
        """`all_boxes[class][image]` is (N, 5): boxes and scores."""
        raise NotImplementedError

    def competition_mode(self, on: bool) -> None:
        """Keep the result files, under their plain names."""
        self.config.update(use_salt=not on, cleanup=not on)

    def append_flipped_images(self) -> None:
        """Entry N + i mirrors entry i. A second call changes nothing."""
        if any(entry.get("flipped") for entry in self.roidb):
            return
        for i, (entry, width) in enumerate(zip(self.roidb[:], self._get_widths(), strict=True)):
            mirrored = core.mirror(edges(entry["boxes"]), width) - TO_EDGES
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
        if len(box_list) != self.num_images:
            counts = f"{len(box_list)} images, but {self.name} has {self.num_images}"
            raise RoikitError(f"there are proposals for {counts}")
        roidb = []
        for i, boxes in enumerate(box_list):
            classes, overlaps = np.zeros(len(boxes), np.int32), np.zeros(len(boxes))
            if gt_roidb is not None and len(gt_roidb[i]["boxes"]):
                closest = match(core.iou(edges(gt_roidb[i]["boxes"]), edges(boxes)))
                classes, overlaps = gt_roidb[i]["gt_classes"][closest.objects], closest.overlaps
            roidb.append(
                {
                    "boxes": boxes,
                    "gt_classes": np.zeros(len(boxes), np.int32),
                    "gt_overlaps": overlap_matrix(classes, overlaps, self.num_classes),
                    "flipped": False,
                    "seg_areas": np.zeros(len(boxes), np.float32),
                }
            )
        return roidb

    @staticmethod
    def merge_roidbs(a: Roidb, b: Roidb) -> Roidb:
        """Appends each entry's rows of `b` to those of `a`, and returns `a`."""
        for first, second in zip(a, b, strict=True):
            for key in ("boxes", "gt_classes", "seg_areas"):
                if key in first:
                    first[key] = np.concatenate([first[key], second[key]])
            both = [first["gt_overlaps"], second["gt_overlaps"]]
            first["gt_overlaps"] = scipy.sparse.vstack(both, format="csr")
        return a

    def evaluate_recall(
        self,
        candidate_boxes: Sequence[np.ndarray] | None = None,
        thresholds: Any = None,
        area: str = "all",
        limit: int | None = None,
    ) -> dict[str, Any]:
        """How many objects the roidb's proposals, or `candidate_boxes`, cover."""
        if area not in _RECALL_SIZES:
            raise SettingsError(f"area must be one of {', '.join(_RECALL_SIZES)}, not {area!r}")
        covered, missed = [np.empty(0)], 0
        for i, entry in enumerate(self.roidb):
            unflipped = entry if "seg_areas" in entry else self.roidb[i - len(self.roidb) // 2]
            objects = (entry["gt_classes"] > 0) & (dense(entry["gt_overlaps"]).max(axis=1) == 1)
            objects &= recall.within(unflipped["seg_areas"], _RECALL_SIZES[area])
            own = entry["boxes"][entry["gt_classes"] == 0]
            proposals = edges(own if candidate_boxes is None else candidate_boxes[i])[:limit]
            if len(proposals):
                covered.append(recall.best_overlaps(edges(entry["boxes"][objects]), proposals))
            else:
                missed += objects.sum()  # counted, but not listed among the overlaps
        overlaps = np.sort(np.concatenate(covered))
        thresholds = recall.THRESHOLDS.copy() if thresholds is None else thresholds
        recalls = recall.recalls(np.append(overlaps, np.full(missed, -1)), thresholds)
        return {
            "ar": recalls.mean(),
            "recalls": recalls,
            "thresholds": thresholds,
            "gt_overlaps": overlaps,
        }

    def _get_widths(self) -> list[int]:
        return [images.read_header(self.image_path_at(i)).size[0] for i in range(self.num_images)]


def ground_truth(boxes: np.ndarray, classes: Any, areas: Any, num_classes: int) -> Entry:
    """An entry for (G, 4) inclusive `boxes`, whose fractions are cut off."""
    labels = np.array(classes, np.int32)
    return {
        "boxes": boxes.astype(np.uint16 if boxes.max(initial=0) < 2**16 else np.uint32),
        "gt_classes": labels,
        "gt_overlaps": overlap_matrix(labels, np.ones(len(labels)), num_classes),
        "flipped": False,
        "seg_areas": np.array(areas, np.float32),
    }


def overlap_matrix(classes: np.ndarray, overlaps: np.ndarray, num_classes: int) -> Any:
    """Sparse (N, K): each row's overlap, in the column of its class."""
    touching = overlaps > 0
    starts = np.concatenate([[0], np.cumsum(touching)])
    columns = (overlaps[touching].astype(np.float32), classes[touching], starts)
    return scipy.sparse.csr_matrix(columns, shape=(len(overlaps), num_classes))


def dense(overlaps: Any) -> np.ndarray:
    return overlaps.toarray() if scipy.sparse.issparse(overlaps) else np.asarray(overlaps)
