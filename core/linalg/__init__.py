"""Products, factorizations and solvers that the models share."""
