"""A real activation of each part."""
