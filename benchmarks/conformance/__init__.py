"""Scores this converter and the parser alike on ONNX's own node cases."""
