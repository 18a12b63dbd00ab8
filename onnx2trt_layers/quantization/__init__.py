"""All that knows of scales and zero points, between the layers and the converters."""
