"""From fitted models to lists that obey the rules."""
