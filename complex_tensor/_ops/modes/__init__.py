"""Fourier transforms of which few modes are given or kept, as products with small DFT tables."""
