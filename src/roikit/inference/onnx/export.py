"""Writing a detector as an ONNX file."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from roikit import __version__
from roikit.errors import RoikitError
from roikit.inference.detector import Detector
from roikit.inference.onnx.graph import OPSET, Graph, Value
from roikit.inference.onnx.metadata import Metadata
from roikit.inference.onnx.pipeline import SCORE_FLOOR, detect
from roikit.utils.files import StrPath, atomic_write

_IR_VERSION = 10

_INPUT = ("image", TensorProto.UINT8, ["height", "width", 3])
_OUTPUTS = (
    ("boxes", TensorProto.FLOAT, ["found", 4]),
    ("scores", TensorProto.FLOAT, ["found"]),
    ("labels", TensorProto.INT64, ["found"]),
)


def export(detector: Detector, path: StrPath) -> None:
    """Write the detector as an ONNX file, once onnxruntime has shown that it runs."""
    detector.predictor.model.require("rpn", "head")
    try:
        data = _build_model(detector).SerializeToString()
        session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
        session.run(None, {"image": np.zeros((48, 64, 3), np.uint8)})
    except Exception as error:  # neither the exporter nor the runtime has one error for this
        trunk = detector.predictor.network.settings.backbone.trunk
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RoikitError(f"a network on {trunk} cannot be written as ONNX: {cause}") from None
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)


def _build_model(detector: Detector) -> onnx.ModelProto:
    graph = Graph()
    results = detect(Value(graph, "image"), detector.predictor.network.eval())
    for (name, _, _), value in zip(_OUTPUTS, results, strict=True):
        graph.rename(value, name)
    image, *outputs = (helper.make_tensor_value_info(*spec) for spec in (_INPUT, *_OUTPUTS))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "roikit", [image], outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="roikit",
        producer_version=__version__,
    )
    min_score = max(detector.min_score, SCORE_FLOOR)
    Metadata(detector.classes, min_score, detector.backend.provenance).write(model)
    return model
