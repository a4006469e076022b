"""Scores that are never held whole, and each row's best."""
