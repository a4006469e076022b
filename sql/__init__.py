"""Reading sources and publishing tables."""
