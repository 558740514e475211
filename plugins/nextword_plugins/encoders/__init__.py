"""Encoders: models that read a whole sentence at once."""
