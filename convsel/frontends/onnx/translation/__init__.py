"""From ONNX's own objects to steps. Of a session's code, only this imports ONNX."""
