"""Choosing the models of a run, and training them."""
