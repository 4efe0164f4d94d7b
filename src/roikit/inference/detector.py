"""The trained detector, as users hold it. Torch is imported only for a model that needs it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roikit import video
from roikit.datasets import open_dataset
from roikit.detections import Detections
from roikit.errors import RoikitError, SettingsError
from roikit.inference.backend import Backend, thresholds
from roikit.inference.pipeline import Pipeline, PredictOptions
from roikit.inference.search import Search
from roikit.inference.sources import ImageSource, StillImage, expand, files_in
from roikit.roidb.class_names import MinScore
from roikit.settings.data import SourceSettings
from roikit.settings.options import make_section
from roikit.settings.training import ComputeSettings, Precision
from roikit.utils import console
from roikit.utils.extras import require, require_torch
from roikit.utils.files import StrPath
from roikit.utils.outputs import EXPORT, check_output
from roikit.utils.threads import prefetch

if TYPE_CHECKING:
    import torch

    from roikit.inference.predictor import Predictor


class Detector:
    """A trained Faster R-CNN, from `roikit.train`, `load` or `from_torchvision`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend  # internal, as are `search` and `predictor`

    @property
    def search(self) -> Search:
        return Search(self.backend)

    @classmethod
    def load(
        cls,
        path: StrPath,
        device: str = "auto",
        precision: Precision = "auto",
        classes: Sequence[str] | None = None,
        *,
        backbone: "torch.nn.Module | None" = None,
    ) -> "Detector":
        """From a run folder, a model or ONNX file, "coco", or another tool's file and `classes`.

        A model that was trained with a `backbone` of the user's needs one like it.
        """
        settings = _compute_settings(device, precision)
        if os.fspath(path).lower().endswith(".onnx") and not os.path.isdir(path):
            if classes:
                raise SettingsError("an ONNX file holds its own classes")
            require("onnx", "onnx", "onnxruntime")
            from roikit.inference.onnx.predictor import OnnxPredictor

            return cls(OnnxPredictor(path, settings))
        require_torch()
        from roikit.inference.importers import load_model
        from roikit.inference.model_file import Model
        from roikit.inference.predictor import Predictor
        from roikit.runtime.compute import Compute

        compute = Compute.choose(settings)
        model = load_model(path, classes) if backbone is None else Model.load(path, backbone)
        return cls(Predictor(model, compute))

    @classmethod
    def from_torchvision(
        cls,
        state_dict: Mapping[str, "torch.Tensor"],
        classes: Sequence[str],
        device: str = "auto",
        precision: Precision = "auto",
    ) -> "Detector":
        """From `fasterrcnn_resnet50_fpn`'s weights, with torchvision's default sizes and limits.

        `classes` names torchvision's labels 1, 2, ..., which become labels 0, 1, ... here.
        """
        from roikit.inference.importers import torchvision_fpn
        from roikit.inference.predictor import Predictor
        from roikit.runtime.compute import Compute

        compute = Compute.choose(_compute_settings(device, precision))
        return cls(Predictor(torchvision_fpn.convert(state_dict, classes), compute))

    @property
    def predictor(self) -> "Predictor":
        """The backend, for work that needs the PyTorch network."""
        require_torch()
        from roikit.inference.predictor import Predictor

        if not isinstance(self.backend, Predictor):
            raise RoikitError("an ONNX file can only detect; use the model that it came from")
        return self.backend

    @property
    def classes(self) -> tuple[str, ...]:
        return self.backend.classes

    @property
    def min_score(self) -> MinScore:
        """The threshold that `predict` uses by default: a dict, if classes have their own."""
        if not self.backend.class_min_scores:
            return self.backend.min_score
        return dict(zip(self.classes, thresholds(self.backend).tolist(), strict=True))

    @min_score.setter
    def min_score(self, value: MinScore) -> None:
        by_class = dict(zip(self.classes, thresholds(self.backend, value).tolist(), strict=True))
        if isinstance(value, Mapping):
            self.backend.set_thresholds(self.backend.min_score, by_class)
        else:
            self.backend.set_thresholds(float(value), {})

    def __repr__(self) -> str:
        return f"Detector({len(self.classes)} classes, {self.backend})"

    def save(self, path: StrPath) -> None:
        """Write a model file that `Detector.load` and the command line read."""
        self.backend.save(path)

    def export(
        self, path: StrPath, int8: StrPath | None = None, split: str | None = None, **settings: Any
    ) -> None:
        """Write an ONNX file. With the path of a dataset as `int8`, it is quantised on that."""
        if not os.fspath(path).lower().endswith(".onnx"):
            raise SettingsError(f"an export must end in .onnx, not {path}")
        source = make_section(SourceSettings, settings)
        if int8 is None and (split or source != SourceSettings()):
            raise SettingsError("settings that describe a dataset need that dataset as int8")
        check_output(path, EXPORT)
        require("onnx", "onnx", "onnxruntime", "onnxscript")
        from roikit.inference.onnx.export import export, export_int8

        if int8 is None:
            export(self.predictor, path)
        else:
            export_int8(self.predictor, path, open_dataset(int8, source), split)

    def predict(
        self,
        source: ImageSource | int | Iterable[ImageSource],
        min_score: MinScore | None = None,
        tile: int | None = None,
        *,
        nms_iou: float | None = None,
        max_detections: int | None = None,
        only: Sequence[str] | None = None,
        every: int = 1,
        track: bool = False,
    ) -> Any:
        """`Detections` for an image: a path, an open file, bytes, an array or a PIL image.

        A list of images gives a list. A folder, a glob, a text file of paths, a video, a camera's
        number or any other iterable gives a lazy iterator. docs/api.md describes the options.
        """
        options = PredictOptions(min_score, tile, nms_iou, max_detections, only, every, track)
        pipeline = Pipeline(self.backend, options)
        if isinstance(source, str | os.PathLike) and (files := _files_of(source)):
            if all(map(video.is_video, files)):
                return (result for file in files for result in _predict_video(pipeline, file))
            source = iter(console.track(files, "Detecting"))
        elif isinstance(source, int | str | os.PathLike) and video.is_video(source):
            return _predict_video(pipeline, source)
        if track or every != 1:
            raise SettingsError("track and every are for a video or a camera")
        if not isinstance(source, Iterable) or _is_one_image(source):
            return next(_predict_images(pipeline, [source], workers=0))
        if isinstance(source, list | tuple):
            return list(_predict_images(pipeline, source, workers=1))
        return _predict_images(pipeline, source, workers=0)  # a live source must not be read ahead


def _files_of(source: StrPath) -> list[Path] | None:
    return files_in(Path(source)) if os.path.isdir(source) else expand(source)


def _predict_images(
    pipeline: Pipeline, sources: Iterable[Any], workers: int
) -> Iterator[Detections]:
    stills = (StillImage(source, pipeline.backend.pixel_range) for source in sources)
    images = prefetch(lambda image: (image, image.pixels()), stills, workers)
    return (prediction.detections for prediction in pipeline.predict(images))


def _predict_video(pipeline: Pipeline, source: StrPath | int) -> Iterator[Detections]:
    opened = pipeline.open_video(source if isinstance(source, int) else Path(source))

    def results() -> Iterator[Detections]:
        with opened as reader:
            for prediction in pipeline.predict_video(reader):
                yield prediction.detections

    return results()


def _is_one_image(source: Iterable[Any]) -> bool:
    """Whether this is text, bytes, a file or an array: iterable, but not over images."""
    is_file_or_array = hasattr(source, "read") or hasattr(source, "__dlpack__")
    return is_file_or_array or isinstance(source, str | bytes | bytearray)


def _compute_settings(device: str, precision: Precision) -> ComputeSettings:
    return make_section(ComputeSettings, {"device": str(device), "precision": precision})
