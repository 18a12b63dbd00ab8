"""Loads and runs plans and bundles. It needs neither onnx nor onnxruntime for a plain plan."""
