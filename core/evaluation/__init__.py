"""Protocols, metrics and the choice among models."""
