"""The tiny models that are stored in the repository."""
