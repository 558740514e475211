"""Probes: one analysis in each file, beside the readers and the maths that they use."""
