"""What ONNX operators mean in TensorRT layers, one family a file."""
