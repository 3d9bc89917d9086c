"""Conversion of TensorFlow graphs to ONNX. Serving does not import this package."""
