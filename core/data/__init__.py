"""From tables as users keep them to the arrays that models read."""
