"""The metadata of an ONNX export, stored as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import onnx

from roikit.errors import DataError
from roikit.roidb.provenance import DIGEST_FIELDS, Provenance
from roikit.utils.files import StrPath

VERSION = 1
_REQUIRED = {"version", "classes", "min_score"}
# What an earlier release's file means by leaving each of these out.
_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("pixel_range", "size_limits", *DIGEST_FIELDS.values()), ()),
    "provenance": {},
    "class_min_scores": {},
    "max_detections": 0,
}


@dataclass(frozen=True)
class Metadata:
    classes: tuple[str, ...]
    min_score: float
    provenance: Provenance = field(default_factory=Provenance)
    pixel_range: tuple[float, ...] = ()  # the deep values that became 0 and 255 in training
    size_limits: tuple[int, ...] = ()  # the short side that images are resized to, and the longest
    max_detections: int = 0  # that are scored in an image; an older file's graph cuts there
    class_min_scores: Mapping[str, float] = field(default_factory=dict)  # in place of `min_score`

    def write(self, model: onnx.ModelProto) -> None:
        values = {"version": VERSION, "classes": self.classes, "min_score": self.min_score}
        values |= {"pixel_range": self.pixel_range, "size_limits": self.size_limits}
        values |= {
            key: getattr(self.provenance, name).tolist() for name, key in DIGEST_FIELDS.items()
        }
        values["provenance"] = self.provenance.facts()
        values |= {"max_detections": self.max_detections, "class_min_scores": self.class_min_scores}
        onnx.helper.set_model_props(model, {key: json.dumps(values[key]) for key in values})

    @classmethod
    def read(cls, model: onnx.ModelProto, path: StrPath) -> Self:
        texts = {entry.key: entry.value for entry in model.metadata_props}
        if not texts.keys() >= _REQUIRED:
            raise DataError.of("bad-file", path, "this ONNX file was not made by roikit export")
        keys = texts.keys() & {*_REQUIRED, *_OPTIONAL}
        values = _OPTIONAL | {key: json.loads(texts[key]) for key in keys}
        if values["version"] > VERSION:
            message = f"ONNX format {values['version']} is newer than this roikit's; upgrade roikit"
            raise DataError.of("newer-file", path, message)
        digests = {name: np.array(values[key], np.int64) for name, key in DIGEST_FIELDS.items()}
        return cls(
            tuple(values["classes"]),
            values["min_score"],
            Provenance(**values["provenance"] | digests),
            tuple(values["pixel_range"]),
            tuple(values["size_limits"]),
            values["max_detections"],
            values["class_min_scores"],
        )
