"""The exponential of small matrices."""
