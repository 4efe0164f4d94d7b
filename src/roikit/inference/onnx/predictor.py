"""Running an exported file in onnxruntime, without torch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from roikit import boxes, images
from roikit.detections import Detections
from roikit.errors import DataError, RoikitError, SettingsError
from roikit.inference.backend import Suppression
from roikit.inference.onnx.metadata import Metadata
from roikit.roidb import RoiDB
from roikit.settings.training import ComputeSettings
from roikit.utils import limits
from roikit.utils.console import track
from roikit.utils.files import StrPath, check_not_zeroed, read_bytes
from roikit.utils.outputs import EXPORT, atomic_write
from roikit.utils.threads import prefetch

_CUDA = "CUDAExecutionProvider"
_ERRORS_ONLY = 3  # onnxruntime's log level


class OnnxPredictor:
    """The `Backend` of an ONNX file."""

    def __init__(self, path: StrPath, compute: ComputeSettings) -> None:
        self._path, providers = Path(path), _providers(compute)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        try:
            model = onnx.load_from_string(read_bytes(path, limits.ONNX_FILE_BYTES))
            metadata = Metadata.read(model, path)
            nms_iou, most = _expose_suppression(model.graph)
        except (DecodeError, ValueError, LookupError):
            raise DataError.of("bad-file", path, "not an ONNX file, or damaged") from None
        check_not_zeroed(path)
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        # onnxruntime falls back to the CPU if it lacks the provider, or cannot load its libraries.
        if compute.device not in ("auto", "cpu") and _CUDA not in self._session.get_providers():
            advice = "install onnxruntime-gpu and its CUDA libraries, or give --device cpu"
            raise RoikitError(f"this onnxruntime cannot use {compute.device}; {advice}")
        self.classes, self.min_score = metadata.classes, metadata.min_score
        self.provenance, self.pixel_range = metadata.provenance, metadata.pixel_range
        self.size_limits, self.class_min_scores = metadata.size_limits, metadata.class_min_scores
        self._metadata = metadata
        self.suppression = Suppression(nms_iou, metadata.max_detections or most)

    def __str__(self) -> str:
        return f"onnxruntime's {self._session.get_providers()[0]}"

    def detect(
        self, images: Iterable[np.ndarray], suppression: Suppression
    ) -> Iterator[Detections]:
        options = {
            "nms_iou": np.array([suppression.nms_iou], np.float32),
            "max_detections": np.array([suppression.max_detections], np.int64),
        }
        for pixels in images:
            resized = self._resize(np.ascontiguousarray(pixels))
            corners, scores, labels = self._session.run(None, {"image": resized, **options})
            size = pixels.shape[1::-1]
            scale = np.tile(np.divide(size, resized.shape[1::-1], dtype=np.float32), 2)
            yield Detections(boxes.clip(corners * scale, *size), scores, labels)

    def detect_dataset(
        self, db: RoiDB, suppression: Suppression | None = None
    ) -> Iterator[Detections]:
        if db.proposals:
            raise SettingsError("an ONNX file always makes its own proposals")
        decoded = prefetch(partial(images.decode, pixel_range=self.pixel_range), db.paths, 1)
        return self.detect(track(decoded, "Detecting", len(db)), suppression or self.suppression)

    def save(self, path: StrPath) -> None:
        if Path(path).suffix.lower() != ".onnx":
            raise SettingsError(f"an exported detector is saved as .onnx, not {path}")
        content, thresholds = self._path.read_bytes(), (self.min_score, self.class_min_scores)
        if thresholds != (self._metadata.min_score, self._metadata.class_min_scores):
            model = onnx.load_from_string(content)
            replace(self._metadata, min_score=thresholds[0], class_min_scores=thresholds[1]).write(
                model
            )
            content = model.SerializeToString()
        with atomic_write(path, EXPORT) as temporary:
            temporary.write_bytes(content)

    def set_thresholds(self, min_score: float, by_class: Mapping[str, float]) -> None:
        self.min_score, self.class_min_scores = min_score, by_class

    def _resize(self, pixels: np.ndarray) -> np.ndarray:
        """The image at the network's size. The graph can resize it, but slowly and in float."""
        if not self.size_limits:  # an older file
            return pixels
        size = (pixels.shape[1], pixels.shape[0])
        return images.resize(pixels, images.fitted_size(size, *self.size_limits))


def _providers(compute: ComputeSettings) -> list[str | tuple[str, dict[str, str]]]:
    if compute.precision not in ("auto", "float32"):
        raise SettingsError("an ONNX file runs in the precision that it was exported in")
    kind, _, index = compute.device.partition(":")
    if kind in ("auto", "cuda") and _CUDA in onnxruntime.get_available_providers():
        return [(_CUDA, {"device_id": index or "0"}), "CPUExecutionProvider"]
    return ["CPUExecutionProvider"]


def _expose_suppression(graph: onnx.GraphProto) -> Suppression:
    """Turn the limits of the last NMS into inputs of the graph, and return their stored values.

    The file keeps them as constants, so that any runtime can use it with the image alone.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    producers = {name: node for node in graph.node for name in node.output}
    nms = [node for node in graph.node if node.op_type == "NonMaxSuppression"][-1]
    top_k = [node for node in graph.node if node.op_type == "TopK"][-1]
    count = producers[top_k.input[1]]  # Min(the number found, max_detections)
    most, iou = (numpy_helper.to_array(constants[name]).item() for name in nms.input[2:4])

    nms.input[2], nms.input[3], count.input[1] = "max_detections", "nms_iou", "max_detections"
    graph.input.append(helper.make_tensor_value_info("nms_iou", TensorProto.FLOAT, [1]))
    graph.input.append(helper.make_tensor_value_info("max_detections", TensorProto.INT64, [1]))
    return Suppression(iou, most)
