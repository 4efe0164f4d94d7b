"""A detector as one ONNX file, from uint8 pixels to final boxes (docs/files.md)."""
