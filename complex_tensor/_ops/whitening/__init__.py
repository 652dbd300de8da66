"""2×2 whitening of the parts (Trabelsi et al., arXiv 1705.09792)."""
