"""Linear recurrences, of which cumulative sums and products are special cases."""
