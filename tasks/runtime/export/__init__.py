"""Copying the live views into files, for consumers that do not read our database."""
