"""Language models that are more than a backbone: those built on counts of n-grams."""
