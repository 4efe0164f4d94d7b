"""Other tools' detectors, as roikit models."""

import os
from collections.abc import Sequence

from roikit.errors import SettingsError
from roikit.inference.importers import caffe, coco_detector
from roikit.inference.model_file import Model
from roikit.model.backbone.pretrained import refuse_tensorflow
from roikit.utils.files import StrPath


def load_model(path: StrPath, classes: Sequence[str] | None = None) -> Model:
    """The model in a run folder, a model file or another tool's file, or the one named "coco"."""
    refuse_tensorflow(path)
    if os.fspath(path).endswith(".caffemodel"):
        return caffe.convert(caffe.read_weights(path), classes, path)
    if classes:
        raise SettingsError("classes are given only for a .caffemodel; others hold their own")
    return coco_detector.load() if coco_detector.is_meant_by(path) else Model.load(path)
