"""A copy behind a run of zeros."""
