"""Classifying pairs of sentences."""
