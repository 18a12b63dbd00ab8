"""Choosing TensorRT, shape ranges, building plans and running them."""
