"""Columns as people really fill them."""
