"""Where work runs, and values that lie in partitions."""
