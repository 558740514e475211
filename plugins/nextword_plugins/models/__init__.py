"""Language models that are more than a backbone: n-gram models, the pointer, and models from `transformers`."""
