"""The built-in corpus: the Python language reference, which ships with Python itself."""

import re
from pathlib import Path
from pydoc_data.topics import topics

from nextword.data.cache import cached


def sentences() -> list[str]:
    """Each sentence once, with its punctuation set apart. The reference repeats whole passages."""
    found: dict[str, None] = {}
    for _, topic in sorted(topics.items()):
        for paragraph in re.split(r"\n\s*\n", topic):
            if re.search(r"::=|>>>|\+--|^\s*\||[*=~^-]{4}", paragraph, re.MULTILINE):  # grammar, tables, titles
                continue
            for sentence in re.split(r"(?<=[.?!])\s+(?=[A-Z])", re.sub(r'["*“”]', "", paragraph)):
                words = re.findall(r"\w+(?:[’.-]\w+)*|[^\w\s]+", sentence)
                if len(words) > 3:
                    found[" ".join(words)] = None
    return list(found)


def builtin_corpus() -> Path:
    """A folder with the three splits. Of every 20 passages of 10 sentences, one validates and one tests."""
    lines = sentences()

    def fill(folder: Path) -> None:
        splits: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
        for number, line in enumerate(lines):
            splits[{9: "valid", 19: "test"}.get(number // 10 % 20, "train")].append(line + "\n")
        for name, split in splits.items():
            (folder / f"{name}.txt").write_text("".join(split), encoding="utf-8")

    return cached("builtin", lines, fill)
