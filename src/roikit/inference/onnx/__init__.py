"""A detector as one ONNX file, from uint8 pixels to final boxes (docs/files.md)."""

import os

# onnxruntime reports to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
