"""Randomised experiments: who is in which arm, and what difference that has made."""
