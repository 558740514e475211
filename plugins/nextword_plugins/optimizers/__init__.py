"""Optimizers: one method in each file."""
