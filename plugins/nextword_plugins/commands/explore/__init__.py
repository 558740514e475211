"""`nextword explore`: a page on which models read a typed sentence."""
