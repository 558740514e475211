"""From files to batches: read, split, tokenize, cache, cut."""
