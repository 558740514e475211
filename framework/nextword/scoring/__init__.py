"""Computes the log-probability of each word of a line, whatever the model's tokens are.

`lines` cuts a line into words and assigns the tokens to them, and `scorer` turns the tokens' probabilities into the
words'. `continuations` finds the likeliest words at each position, and `spelling` adapts raw text to a word model.
"""

from nextword.scoring.lines import Line
from nextword.scoring.scorer import Row, by_length, by_prefix

__all__ = ["Line", "Row", "by_length", "by_prefix"]
