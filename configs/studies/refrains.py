"""Write the corpus of the study `refrains` into a folder.

    python refrains.py FOLDER

A line is four random letters, said ten times over. So its beginning settles all the rest.
"""

import random
import string
import sys
from pathlib import Path

LINES = 4000

if __name__ == "__main__":
    rng = random.Random(0)
    refrains = dict.fromkeys(" ".join(rng.choices(string.ascii_lowercase[:12], k=4)) for _ in range(LINES))
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    Path(sys.argv[1], "refrains.txt").write_text("".join(" ".join([refrain] * 10) + "\n" for refrain in refrains))
