"""The part of a model that runs on the host, through ONNX Runtime."""
