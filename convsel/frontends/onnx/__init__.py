"""ONNX's operators on convsel."""
