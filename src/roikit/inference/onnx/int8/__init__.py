"""Post-training quantisation of an exported graph, in standard ONNX operators."""
