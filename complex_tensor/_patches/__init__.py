"""What this package changes in torch."""
