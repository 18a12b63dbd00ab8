"""The fused operators that onnxruntime's optimizer writes (com.microsoft)."""
