"""Scorers for the lists other than users' recommendations."""
