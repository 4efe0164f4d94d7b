"""A detector as one ONNX file, from uint8 pixels to final boxes (docs/files.md)."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from roikit import __version__
from roikit.errors import RoikitError
from roikit.inference.detector import Detector
from roikit.inference.onnx.graph import OPSET, Graph
from roikit.inference.onnx.pipeline import SCORE_FLOOR, detect
from roikit.utils.files import StrPath, atomic

VERSION = 1
_IR_VERSION = 10

_INPUT = ("image", TensorProto.UINT8, ["height", "width", 3])
_OUTPUTS = (
    ("boxes", TensorProto.FLOAT, ["found", 4]),
    ("scores", TensorProto.FLOAT, ["found"]),
    ("labels", TensorProto.INT64, ["found"]),
)


def export(detector: Detector, path: StrPath) -> None:
    """The file is tried in onnxruntime before it is written."""
    detector.predictor.model.require("rpn", "head")
    try:
        data = _model(detector).SerializeToString()
        session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
        session.run(None, {"image": np.zeros((48, 64, 3), np.uint8)})
    except Exception as error:  # neither the exporter nor the runtime has one error for this
        trunk = detector.predictor.network.settings.backbone.trunk
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RoikitError(f"a network on {trunk} cannot be written as ONNX: {cause}") from None
    with atomic(path) as scratch:
        scratch.write_bytes(data)


def _model(detector: Detector) -> onnx.ModelProto:
    graph = Graph()
    results = detect(graph.input("image"), detector.predictor.network.eval())
    for (name, _, _), value in zip(_OUTPUTS, results, strict=True):
        graph.rename(value, name)
    image, *outputs = (helper.make_tensor_value_info(*own) for own in (_INPUT, *_OUTPUTS))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "roikit", [image], outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="roikit",
        producer_version=__version__,
    )
    facts = {
        "version": VERSION,
        "classes": detector.classes,
        "min_score": max(detector.min_score, SCORE_FLOOR),
    }
    helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    return model
