"""`cfg` as the settings of our training loop, and a roidb as its table."""

from typing import Any

import numpy as np

from roikit import boxes
from roikit.datasets.classic import PASCAL_CLASSES
from roikit.errors import RoikitError
from roikit.inference.importers.classic import is_early_jwyang, pooling_settings
from roikit.inference.importers.pytorch_ports import PORTS
from roikit.legacy import config, edits
from roikit.legacy.box_ops import to_edges
from roikit.legacy.datasets.imdb import Entry, Roidb, to_dense
from roikit.legacy.defaults import Flavour, defaults
from roikit.legacy.roidb import classes_by_image
from roikit.roidb import Objects, RoiDB
from roikit.settings.presets import PRESETS

_SETTING_NAMES = {
    "RNG_SEED": "seed",
    "TRAIN.SCALES": "scales",
    "TRAIN.MAX_SIZE": "max_size",
    "TRAIN.ASPECT_GROUPING": "group_by_aspect",
    "TRAIN.FG_FRACTION": "foreground_share",
    "TRAIN.FG_THRESH": "foreground_iou",
    "TRAIN.RPN_POSITIVE_OVERLAP": "anchor_foreground_iou",
    "TRAIN.RPN_NEGATIVE_OVERLAP": "anchor_background_iou",
    "TRAIN.RPN_FG_FRACTION": "anchor_foreground_share",
    "TRAIN.RPN_BATCHSIZE": "anchors_per_image",
    "TRAIN.RPN_NMS_THRESH": "rpn_nms_iou",
    "TRAIN.RPN_MIN_SIZE": "min_proposal_size",
    "TRAIN.SNAPSHOT_ITERS": "snapshot_every",
    "TRAIN.SNAPSHOT_KEPT": "snapshots_kept",
    "TRAIN.LEARNING_RATE": "learning_rate",
    "TRAIN.MOMENTUM": "momentum",
    "TRAIN.DISPLAY": "print_every",
    "TRAIN.WEIGHT_DECAY": "weight_decay",
    "TRAIN.BIAS_DECAY": "bias_decay",
    "TRAIN.SUMMARY_INTERVAL": "val_loss_seconds",
    "TEST.NMS": "nms_iou",
    "POOLING_SIZE": "pool_size",
    "RPN_CHANNELS": "rpn_channels",
}
_TOP_N_SETTING_NAMES = {
    "TRAIN.RPN_PRE_NMS_TOP_N": "train_candidates",
    "TRAIN.RPN_POST_NMS_TOP_N": "train_proposals",
    "TEST.RPN_PRE_NMS_TOP_N": "test_candidates",
    "TEST.RPN_POST_NMS_TOP_N": "test_proposals",
}
_POOLING_KEYS = ("POOLING_MODE", "ALIGN_POINTS", "CROP_RESIZE_WITH_MAX_POOL", "RESNET.MAX_POOL")
# Keys that do their work before or after training.
_USED_ELSEWHERE = (
    *("TEST.", "EXP_DIR", "ROOT_DIR", "DATA_DIR", "MODELS_DIR", "GPU_ID", "DEDUP_BOXES"),
    *("TRAIN.HAS_RPN", "TRAIN.PROPOSAL_METHOD", "TRAIN.USE_FLIPPED", "TRAIN.SNAPSHOT_"),
    *("ANCHOR_", "FEAT_STRIDE", "USE_GPU_NMS"),
)


def top_n_limit(count: int) -> int:
    """A top-N setting as a count. To the originals, 0 or less means no limit."""
    return count if count > 0 else 2**31


class ConfigTranslator:
    """Translates `cfg` into native settings, and records the keys read so as to report the rest."""

    def __init__(self) -> None:
        self._values, self._used_keys = config.flattened(), set[str]()

    def __getitem__(self, key: str) -> Any:
        self._used_keys.add(key)
        return self._values[key]

    def ignored(self) -> list[str]:
        """The keys that were changed from their defaults to no effect."""
        values, default = self._values, defaults(config.flavour)
        unread = [key for key in values if key not in self._used_keys]
        unused = [key for key in unread if not key.startswith(_USED_ELSEWHERE)]
        return [key for key in unused if not np.array_equal(values[key], default.get(key, ()))]

    def settings(self, solver: dict[str, Any], stored_rois: bool, weights: str) -> dict[str, Any]:
        """Native settings by name. Those of `solver`, such as the preset, override `cfg`'s."""
        ims_per_batch = self["TRAIN.IMS_PER_BATCH"]
        settings = {
            **{name: self[key] for key, name in _SETTING_NAMES.items() if key in self._values},
            **{name: top_n_limit(self[key]) for key, name in _TOP_N_SETTING_NAMES.items()},
            **self._normalisation(stored_rois),
            "weights": weights,
            "image_size": self["TEST.SCALES"][0],
            "batch_size": ims_per_batch * solver.get("accumulate", 1),
            "rois_per_image": self["TRAIN.BATCH_SIZE"] // max(ims_per_batch, 1),
            "background_iou": (self["TRAIN.BG_THRESH_LO"], self["TRAIN.BG_THRESH_HI"]),
            "validations": 0,
        }
        is_port_s = config.flavour.is_pytorch and weights.endswith(".pth")
        if is_port_s:
            trunk = PRESETS[solver["preset"]]["trunk"].partition(".")[0]
            settings["trunk"] = f"{trunk}.{PORTS[config.flavour]}"
        if is_port_s or weights.endswith((".caffemodel", ".npy")):
            settings["pixel_mean"] = np.ravel(self["PIXEL_MEANS"])[::-1].tolist()
        if config.flavour.follows_tf:
            settings |= self._tf_faster_rcnn(solver["preset"], pretrained=weights != "none")
        elif config.flavour == Flavour.FRTF:
            settings |= {"optimiser": "sgd", "weight_decay": 0, "bias_rate": 1}
            settings |= {"drop_steps": (), "drop_every": self["TRAIN.STEPSIZE"]}
        return settings | solver

    def _normalisation(self, stored_rois: bool) -> dict[str, Any]:
        if not self["TRAIN.BBOX_NORMALIZE_TARGETS"]:
            return {"target_means": (0,) * 4, "target_stds": (1,) * 4}
        empirical = not self["TRAIN.BBOX_NORMALIZE_TARGETS_PRECOMPUTED"] and stored_rois
        return {
            "normalise_targets": "empirical" if empirical else "fixed",
            "target_means": self["TRAIN.BBOX_NORMALIZE_MEANS"],
            "target_stds": self["TRAIN.BBOX_NORMALIZE_STDS"],
        }

    def _tf_faster_rcnn(self, preset: str, pretrained: bool) -> dict[str, Any]:
        settings = {
            "optimiser": "sgd",
            "gamma": self["TRAIN.GAMMA"],
            "drop_steps": self["TRAIN.STEPSIZE"],
            "bias_rate": 2 if self["TRAIN.DOUBLE_BIAS"] else 1,
            "min_proposal_size": 1e-3,
            **pooling_settings(self._values, preset, bool(is_early_jwyang(edits.state.checkout))),
        }
        self._used_keys.update(_POOLING_KEYS)
        frozen = {}
        if preset.startswith("res"):
            frozen["frozen_stride"] = 2 * 2 ** self["RESNET.FIXED_BLOCKS"]
        elif preset == "mobile":
            settings["trunk_decay"] = self["MOBILENET.WEIGHT_DECAY"]
            settings["depthwise_decay"] = self["MOBILENET.REGU_DEPTH"]
            frozen["frozen_convs"] = max(2 * self["MOBILENET.FIXED_LAYERS"] - 1, 0)
        return settings | frozen if pretrained else settings


def to_native_roidb(roidb: Roidb, with_proposals: bool) -> RoiDB:
    """A roidb as a native `RoiDB`, without the flipped copies, since the loop flips by itself."""
    if not roidb or any("image" not in entry for entry in roidb):
        raise RoikitError("the roidb is empty, or prepare_roidb has not been called on it")
    unflipped = {entry["image"] for entry in roidb if not entry["flipped"]}
    kept = [entry for entry in roidb if not (entry["flipped"] and entry["image"] in unflipped)]
    objects, proposals = zip(*map(_objects_and_proposals, kept), strict=True)
    paths = [str(entry["image"]) for entry in kept]
    sizes = [(entry["width"], entry["height"]) for entry in kept]
    db = RoiDB.of(_class_names(kept[0]), paths, sizes, objects)
    return db.with_proposals(proposals) if with_proposals else db


def _objects_and_proposals(entry: Entry) -> tuple[Objects, np.ndarray]:
    corners = to_edges(entry["boxes"])
    corners = boxes.mirror(corners, entry["width"]) if entry["flipped"] else corners
    is_object = entry["gt_classes"] > 0
    crowd = to_dense(entry["gt_overlaps"])[is_object].max(axis=1, initial=-1) < 0
    objects = Objects.of(corners[is_object], entry["gt_classes"][is_object] - 1, crowd=crowd)
    return objects, corners[~is_object]


def _class_names(entry: Entry) -> tuple[str, ...]:
    """The names of the entry's imdb, else PASCAL's, else numbers: the first of the right length."""
    count = entry["gt_overlaps"].shape[1] - 1
    for known in (tuple(classes_by_image.get(entry["image"], ()))[1:], PASCAL_CLASSES):
        if len(known) == count:
            return known
    return tuple(f"class {number}" for number in range(1, count + 1))
