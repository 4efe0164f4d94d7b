"""Writing a detector as an ONNX file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime

from roikit import __version__
from roikit.datasets import Dataset
from roikit.errors import RoikitError
from roikit.inference.onnx.int8.comparison import TOLERATED_LOSS, Comparison, Measurement
from roikit.inference.onnx.int8.quantisation import quantise
from roikit.inference.onnx.int8.selection import select_images
from roikit.inference.onnx.metadata import Metadata
from roikit.inference.onnx.tracing import trace
from roikit.inference.predictor import Predictor
from roikit.utils.console import say, warn
from roikit.utils.files import StrPath
from roikit.utils.outputs import EXPORT, atomic_write


def export(predictor: Predictor, path: StrPath) -> None:
    """Write the model as an ONNX file, once onnxruntime has shown that it runs."""
    _save(_float_model(predictor), path)


def export_int8(predictor: Predictor, path: StrPath, dataset: Dataset, split: str | None) -> None:
    """Write the model with int8 layers and, if there are labels, print how it compares."""
    images = select_images(dataset, split, predictor.provenance)
    say(f"Calibrating on {len(images.calibration)} images")
    model, before = _float_model(predictor), None
    if images.scored:  # first, so that labels which do not suit the model waste no calibration
        with TemporaryDirectory(prefix="roikit-") as folder:
            _save(model, float_file := Path(folder, "float.onnx"))
            before = Measurement.of(float_file, images.scored, check=True)
    with _as_export_error(predictor, "quantised"):
        _check_it_runs(quantised := quantise(model, images.calibration, predictor.pixel_range))
    _save(quantised, path)
    if before and images.scored:
        comparison = Comparison(before, Measurement.of(Path(path), images.scored, check=False))
        print(comparison)
        if comparison.loss > TOLERATED_LOSS:
            warn(f"int8 loses {comparison.loss:.3f} AP50 on these images")


def _float_model(predictor: Predictor) -> onnx.ModelProto:
    predictor.model.require("rpn", "head")
    with _as_export_error(predictor, "written as ONNX"):
        _check_it_runs(model := _build_model(predictor))
    return model


@contextmanager
def _as_export_error(predictor: Predictor, done: str) -> Iterator[None]:
    try:
        yield
    except RoikitError:
        raise
    except Exception as error:  # neither the exporter nor the runtime has one error for this
        trunk = predictor.network.settings.backbone.trunk
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RoikitError(f"a network on {trunk} cannot be {done}: {cause}") from None


def _check_it_runs(model: onnx.ModelProto) -> None:
    data = model.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    session.run(None, {"image": np.zeros((48, 64, 3), np.uint8)})


def _save(model: onnx.ModelProto, path: StrPath) -> None:
    with atomic_write(path, EXPORT) as temporary:
        temporary.write_bytes(model.SerializeToString())


def _build_model(predictor: Predictor) -> onnx.ModelProto:
    model = trace(predictor.network)
    model.producer_name, model.producer_version = "roikit", __version__
    metadata = Metadata(
        predictor.classes,
        max(predictor.min_score, predictor.network.settings.head.score_floor),
        predictor.provenance,
        predictor.pixel_range,
        predictor.size_limits,
        predictor.suppression.max_detections,
        predictor.class_min_scores,
    )
    metadata.write(model)
    return model
