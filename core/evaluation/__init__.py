"""Measuring models: how data is held out, the metrics, and comparisons offline and of published lists."""
