"""Reading an ONNX model. Sessions, the export and the commands all use this one reader."""
