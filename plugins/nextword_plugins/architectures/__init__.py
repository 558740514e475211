"""Backbones: one architecture in each file."""
