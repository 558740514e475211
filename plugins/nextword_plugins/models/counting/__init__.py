"""Estimates a Kneser-Ney model. `reference` is the short form, and `bounded` does the same within a given memory."""
