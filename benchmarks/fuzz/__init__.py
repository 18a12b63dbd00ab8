"""Random graphs, to find the networks that TensorRT gets wrong."""
