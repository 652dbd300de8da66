"""Sums of products of two tensors over any dims, which read their operands where they lie."""
