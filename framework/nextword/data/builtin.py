"""The built-in corpus: the Python language reference, which ships with Python itself."""

import re
from pathlib import Path
from pydoc_data.topics import topics

from nextword.data.cache import cached


def sentences() -> list[str]:
    """Return the sentences with their punctuation set apart. Each appears once, though the reference repeats some."""
    lines = []
    for _, topic in sorted(topics.items()):
        for paragraph in re.split(r"\n\s*\n", topic):
            if re.search(r"::=|>>>|\+--|^\s*\||[*=~^-]{4}", paragraph, re.MULTILINE):  # grammar, tables, titles
                continue
            for sentence in re.split(r"(?<=[.?!])\s+(?=[A-Z])", re.sub(r'["*“”]', "", paragraph)):
                words = re.findall(r"\w+(?:[’.-]\w+)*|[^\w\s]+", sentence)
                if len(words) > 3:
                    lines.append(" ".join(words))
    return list(dict.fromkeys(lines))


def builtin_corpus() -> Path:
    """Return a folder with the three splits. Of every 20 passages of 10 sentences, two are held out."""
    lines = sentences()

    def write_splits(folder: Path) -> None:
        splits: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
        for number, line in enumerate(lines):
            passage = number // 10
            name = {9: "valid", 19: "test"}.get(passage % 20, "train")
            splits[name].append(line + "\n")
        for name, split in splits.items():
            (folder / f"{name}.txt").write_text("".join(split), encoding="utf-8")

    return cached("builtin", lines, write_splits)
