"""Model directories: load, check and run exported ONNX."""
