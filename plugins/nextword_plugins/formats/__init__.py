"""File formats: the ways in which tables and corpora are stored."""
