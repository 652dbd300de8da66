"""Launching and generating kernels, on real tensors. Knows nothing of the subclass."""
