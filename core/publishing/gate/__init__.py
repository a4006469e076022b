"""The checks before a publication. `checks` gathers them."""
