"""Models that no single plan can hold, cut into stages with steps on the host between them."""
