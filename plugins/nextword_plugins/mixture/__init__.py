"""Training on several corpora at once, each with its share of the tokens."""
