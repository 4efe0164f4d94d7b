"""`images.fitted_size` and `images.resize` as an ONNX graph, since OpenCV cannot be traced."""

from typing import Any

from onnxscript import GraphBuilder, ir

from roikit.settings.model import InputSettings

OUTPUTS = ("pixels", "original_size")
_MAX_HALVINGS = 6


def resizing_graph(settings: InputSettings, opset: int) -> ir.Graph:
    """(H, W, 3) uint8 `image` -> (h, w, 3) float32 at the network's size, and (2,) H and W."""
    graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="resize")
    builder, types = GraphBuilder(graph), ir.DataType
    op: Any = builder.op

    def resized(pixels: ir.Value, size: ir.Value) -> ir.Value:
        return op.Resize(pixels, None, None, op.Concat([1, 3], size, axis=0), mode="linear")

    image = builder.input("image", types.UINT8, ["height", "width", 3])
    original_size = size = op.Shape(image, end=2)
    sides = op.Cast(size, to=types.DOUBLE)
    short_side_scale = op.Div([float(settings.image_size)], op.ReduceMin(sides))
    scale = op.Min(short_side_scale, op.Div([float(settings.max_size)], op.ReduceMax(sides)))
    fitted_size = op.Max(op.Cast(op.Round(op.Mul(sides, scale)), to=types.INT64), [1])

    pixels = op.Unsqueeze(op.Transpose(op.Cast(image, to=types.FLOAT), perm=[2, 0, 1]), [0])
    for _ in range(_MAX_HALVINGS):
        half_size = op.Div(size, [2])
        has_room = op.GreaterOrEqual(op.ReduceMin(op.Sub(half_size, fitted_size)), [0])
        size = op.Where(has_room, half_size, size)
        pixels = resized(pixels, size)
    pixels = op.Transpose(op.Squeeze(op.Round(resized(pixels, fitted_size)), [0]), perm=[1, 2, 0])

    pixels.dtype, pixels.shape = types.FLOAT, ir.Shape([None, None, 3])
    for output, name in zip((pixels, original_size), OUTPUTS, strict=True):
        builder.add_output(output, name)
    return graph
