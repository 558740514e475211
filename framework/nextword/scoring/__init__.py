"""The log-probability of each word of a line, whatever the model's tokens are."""

from nextword.scoring.lines import Line
from nextword.scoring.scorer import Row, by_length, by_prefix

__all__ = ["Line", "Row", "by_length", "by_prefix"]
