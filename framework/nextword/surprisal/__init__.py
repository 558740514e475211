"""What `score` reports, on top of `nextword.scoring`: its options, and the further measures."""

from nextword.surprisal.measures import Scoring, Surprisal

__all__ = ["Scoring", "Surprisal"]
