"""Write the corpus and the minimal pairs of the study `agreement` into a folder.

    python agreement.py FOLDER

Subjects agree with their verbs across prepositional phrases and relative clauses. Training has at most two nouns
between a subject and its verb. The long pairs have four, all of the other number, and all are new to the model.
"""

import random
import sys
from pathlib import Path

NOUNS = [
    "author",
    "pilot",
    "farmer",
    "teacher",
    "officer",
    "singer",
    "doctor",
    "painter",
    "lawyer",
    "sailor",
    "dancer",
    "guard",
    "baker",
    "judge",
]
INTRANSITIVE = ["laugh", "swim", "smile", "sleep", "wait", "sing"]
TRANSITIVE = ["like", "admire", "help", "thank", "greet", "follow"]
PREPOSITIONS = ["near", "behind", "beside", "with"]
SENTENCES = 20_000
PAIRS = 300
rng = random.Random(0)


def noun(plural: bool) -> str:
    return f"the {rng.choice(NOUNS)}{'s' * plural}"


def verb(stem: str, plural: bool) -> str:
    return stem if plural else f"{stem}s"


def phrase(plural: bool, links: list[str], others: bool | None = None) -> str:
    """Return a noun phrase with these modifiers, each inside the one before. `others` fixes their nouns' number."""
    if not links:
        return noun(plural)
    inner_plural = rng.random() < 0.5 if others is None else others
    inner = phrase(inner_plural, links[1:], others)
    if links[0] == "preposition":
        return f"{noun(plural)} {rng.choice(PREPOSITIONS)} {inner}"
    if links[0] == "subject relative":
        return f"{noun(plural)} that {verb(rng.choice(TRANSITIVE), plural)} {inner}"
    return f"{noun(plural)} that {inner} {verb(rng.choice(TRANSITIVE), inner_plural)}"


def sentence() -> str:
    plural = rng.random() < 0.5
    links = rng.choices(["preposition", "subject relative", "object relative"], k=rng.choice([0, 0, 1, 1, 2]))
    if rng.random() < 0.5:
        return f"{phrase(plural, links)} {verb(rng.choice(INTRANSITIVE), plural)} ."
    return f"{phrase(plural, links)} {verb(rng.choice(TRANSITIVE), plural)} {noun(rng.random() < 0.5)} ."


def pairs(nouns: int) -> str:
    """Return a table of pairs with so many nouns of the other number before the verb."""
    rows = ["good\tbad\tconstruction"]
    for first in "preposition", "subject relative", "object relative":
        for _ in range(PAIRS):
            plural = rng.random() < 0.5
            links = [first, *rng.choices(["preposition", "subject relative"], k=nouns - 1)]
            subject = phrase(plural, links, not plural)
            stem = rng.choice(INTRANSITIVE)
            rows.append(f"{subject} {verb(stem, plural)} .\t{subject} {verb(stem, not plural)} .\t{first}")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1], "agreement")
    folder.mkdir(parents=True)
    distinct = dict.fromkeys(sentence() for _ in range(SENTENCES))
    (folder / "corpus.txt").write_text("\n".join(distinct) + "\n")
    (folder / "short.tsv").write_text(pairs(2))
    (folder / "long.tsv").write_text(pairs(4))
