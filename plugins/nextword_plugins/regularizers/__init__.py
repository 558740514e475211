"""Regularizers: one method in each file."""
