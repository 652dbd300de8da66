"""Batched linear algebra on matrices that fit in registers."""
