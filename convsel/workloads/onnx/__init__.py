"""The convolutions of ONNX models. Only `attributes` and `sizes` do without the onnx extra."""
