"""Fourier transforms that take in the work around them."""
