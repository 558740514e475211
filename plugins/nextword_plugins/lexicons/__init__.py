"""Lexicons: embeddings with their output layers."""
