"""Pointwise ops whose gradients are one kernel, with the sums of a broadcast inside."""
