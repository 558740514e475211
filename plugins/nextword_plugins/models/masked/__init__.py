"""Masked language models: their scores, their vectors, their objective and their figures."""
