"""Baselines, ONNX models and users' code, behind one registry."""
