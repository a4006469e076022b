"""The stages of a run, and the configuration and state that they share."""
