"""The layers of neural networks: convolutions, pools, normalizations, attention and the like."""
