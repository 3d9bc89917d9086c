"""Export a pushed version as an ONNX model or a Triton model repository."""
