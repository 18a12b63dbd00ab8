"""Times the choices of a conversion on the GPU at hand, and keeps the fastest."""
