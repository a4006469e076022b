"""Compiled inner loops. They release the GIL and are cached on disk."""
