"""Tokenizers besides words."""
