"""The right values: onnxruntime, and the copies of the model that it runs."""
