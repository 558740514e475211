"""What `score` reports: the measures of each word, and the tables and data frames that hold them."""

from nextword.surprisal.measures import Scoring, Surprisal

__all__ = ["Scoring", "Surprisal"]
