"""The network's own code as an ONNX graph, from an image of any size to its detections."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import onnx
import torch
from onnxscript import ir, opset18
from torch import Tensor, nn

from roikit.inference.onnx.resizing import OUTPUTS, resizing_graph
from roikit.model.batch_ops import clip_to_images, integers
from roikit.model.network import Network
from roikit.model.roi_head import suppress
from roikit.model.structures import Detections
from roikit.utils import limits

op: Any = opset18  # its annotations allow no Python constants, though its operators do

OPSET, _IR_VERSION = 18, 10
_EXAMPLE_SHAPE = (333, 471, 3)  # no side is special, or the trace could take a branch for it alone
_ANY_SIZE = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}


class _Detect(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, original_size: Tensor) -> Detections:
        """The detections in (h, w, 3) resized pixels, with boxes on the original image."""
        uncapped = replace(self.network.settings.head, max_detections=limits.OBJECTS_PER_IMAGE)
        ((boxes, scores, labels),) = suppress(self.network.candidates(pixels[None]), uncapped)
        scale = original_size.float() / integers(pixels.shape[:2], pixels.device).float()
        boxes = clip_to_images(boxes[None] * scale.flip(0).repeat(2), original_size[None])
        return Detections(boxes[0], scores, labels)


def trace(network: Network) -> onnx.ModelProto:
    """A model with the input `image` and the outputs `boxes`, `scores` and `labels`."""
    detect = _traced(network if network.pixel_mean.is_cpu else copy.deepcopy(network).cpu())
    resize = ir.to_proto(
        ir.Model(resizing_graph(network.settings.input, OPSET), ir_version=detect.ir_version)
    )
    resize = onnx.compose.add_prefix(resize, "resize/", rename_inputs=False)
    model = onnx.compose.merge_models(resize, detect, [(f"resize/{x}", x) for x in OUTPUTS])
    model.ir_version, model.graph.name, model.graph.doc_string = _IR_VERSION, "roikit", ""
    del model.graph.value_info[:]  # it names sizes by the exporter's own symbols
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which hold the user's paths
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "found"
    return model


def _traced(network: Network) -> onnx.ModelProto:
    """The graph of `_Detect`, for resized pixels of any height and width."""
    with quiet(), torch.no_grad():
        program = torch.onnx.export(
            _Detect(network).eval(),
            (torch.zeros(_EXAMPLE_SHAPE), torch.tensor(_EXAMPLE_SHAPE[:2])),
            input_names=OUTPUTS,
            output_names=Detections._fields,
            dynamic_shapes=[_ANY_SIZE, None],
            opset_version=OPSET,
            dynamo=True,
            custom_translation_table={
                torch.ops.roikit.nms.default: _nms,
                torch.ops.torchvision.roi_pool.default: _roi_pool,
            },
        )
    assert program is not None
    return program.model_proto


def _nms(boxes: Any, scores: Any, floor: float, iou: float, limit: int) -> Any:
    """`model.nms.nms` in ONNX. `OnnxPredictor` finds the last NMS and TopK, to set their limits."""
    most = op.Constant(value_ints=[limit])
    thresholds = op.Constant(value_floats=[iou]), op.Constant(value_floats=[floor])
    # Each group has its own boxes, so each goes in as one image of a batch.
    kept = op.NonMaxSuppression(boxes, op.Unsqueeze(scores, [1]), most, *thresholds)
    rows = op.Gather(kept, 0, axis=1) * op.Shape(scores, start=1) + op.Gather(kept, 2, axis=1)
    _, best = op.TopK(op.Gather(op.Reshape(scores, [-1]), rows), op.Min(op.Shape(rows), most))
    return op.Gather(rows, best)


def _roi_pool(level: Any, rois: Any, scale: float, height: int, width: int) -> Any:
    """torchvision's RoIPool, for which the exporter's own translation has other arguments."""
    pooled = op.MaxRoiPool(level, rois, pooled_shape=[height, width], spatial_scale=scale)
    return pooled, op.Identity(pooled)  # the second stands for the indices, which nothing reads


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the exporter or the quantiser, whose warnings are not about the user's model."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
