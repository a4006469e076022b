"""One file for each database, and what they share."""
