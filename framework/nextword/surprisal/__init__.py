"""What `score` reports, on top of `nextword.scoring`.

`measures` applies the options and adds the further measures, `table` lays them out beside the input's columns, and
`frames` does the same for pandas.
"""

from nextword.surprisal.measures import Scoring, Surprisal

__all__ = ["Scoring", "Surprisal"]
