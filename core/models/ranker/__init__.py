"""The learned rankers: cheap scorers propose candidates, and a small network orders them."""
