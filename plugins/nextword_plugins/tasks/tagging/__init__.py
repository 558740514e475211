"""Tagging and segmentation."""
