"""All the lists of a run: what a refresh changes, what the gate checks, and forgetting."""
