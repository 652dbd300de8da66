"""Mathematics on real and imaginary parts. Knows nothing of the subclass."""
