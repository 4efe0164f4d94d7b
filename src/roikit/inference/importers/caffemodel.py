"""The weights in a `.caffemodel` file, read with the protobuf library and no Caffe."""

import math
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from roikit.errors import DataError
from roikit.utils import limits
from roikit.utils.files import StrPath, read_bytes

# As much of caffe.proto as leads to the weights: each field's number and type, all repeated.
# Files hold their layers in one of three encodings, of which V0 is the oldest.
_MESSAGES = {
    "Net": {"layer": (100, "Layer"), "layers": (2, "V1Layer")},
    "Layer": {"name": (1, "bytes"), "blobs": (7, "Blob")},
    "V1Layer": {"name": (4, "bytes"), "blobs": (6, "Blob"), "layer": (1, "V0Layer")},
    "V0Layer": {"name": (1, "bytes"), "blobs": (50, "Blob")},
    "Shape": {"dim": (1, "int64")},
    "Blob": {
        "num": (1, "int32"),
        "channels": (2, "int32"),
        "height": (3, "int32"),
        "width": (4, "int32"),
        "data": (5, "float"),
        "shape": (7, "Shape"),
        "double_data": (8, "double"),
    },
}


def read_caffemodel(path: StrPath) -> dict[str, list[np.ndarray]]:
    """The float32 blobs of each layer that has any."""
    try:
        net = _net_type().FromString(read_bytes(path, limits.CAFFE_FILE_BYTES))
        layers = [*net.layer, *net.layers, *(old for own in net.layers for old in own.layer)]
        found = {
            b"".join(layer.name).decode(): list(map(_array, layer.blobs))
            for layer in layers
            if layer.blobs
        }
    except (DecodeError, ValueError):
        found = {}
    if not found:
        raise DataError.of("bad-file", path, "not a Caffe weights file, or damaged")
    return found


def _array(blob: Any) -> np.ndarray:
    old_shape = [*blob.num, *blob.channels, *blob.height, *blob.width]
    shape = list(blob.shape[0].dim) if blob.shape else old_shape
    values = blob.data or blob.double_data
    if math.prod(shape) != len(values):
        raise ValueError("a blob is not as large as its shape")
    return np.fromiter(values, np.float32, len(values)).reshape(shape)


@cache
def _net_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            field = message.field.add(name=key, number=number, label=kinds.LABEL_REPEATED)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Net"))
