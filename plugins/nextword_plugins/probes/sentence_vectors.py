"""The cone as most people meet it: any two sentence vectors are similar, until their mean is taken away."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from nextword import Chart, Findings, LanguageModel, TextData
from nextword.data.text import read_lines
from nextword.embedding import Embedder
from nextword.errors import require
from nextword.scoring import Line
from nextword_plugins.probes.isotropy import mean_cosine
from nextword_plugins.probes.passages import spread

FEWEST, MOST = 20, 2000  # lines
LONGEST = 2000  # characters; a longer line of a split is a document, and would cost too much


def lines_of_file(path: str, encoding: str | None) -> list[str]:
    lines = [line for line in read_lines(Path(path).expanduser(), encoding, "--probe.encoding") if line.strip()]
    require(len(lines) > 1, f"Geometry compares sentences, and {path} has fewer than two lines.")
    return [lines[number] for number in spread(range(len(lines)), MOST)]


def lines_of_split(data: TextData, name: str, tokens: int) -> list[str]:
    """From all over it, with about this many tokens together."""
    blocks = data.source(name).blocks
    total = sum(1 for _ in _short_lines(blocks))
    chosen = set(spread(range(total), min(MOST, max(FEWEST, total * tokens // len(data.split(name))))).tolist())
    return [line for number, line in enumerate(_short_lines(blocks)) if number in chosen]


def _short_lines(blocks: Callable[[], Iterable[str]]) -> Iterator[str]:
    rest = ""
    for block in blocks():
        *lines, rest = (rest[: LONGEST + 1] + block).split("\n")
        yield from (line for line in lines if len(line) <= LONGEST and line.strip())
    if len(rest) <= LONGEST and rest.strip():
        yield rest


def describe_sentences(task: LanguageModel, segment: int, texts: Sequence[str], found: Findings) -> None:
    """Each is the mean of its tokens' vectors, as `nextword embed` gives it."""
    embedder, lines = Embedder(task, segment), [Line(n, text, task.tokenizer) for n, text in enumerate(texts, 1)]
    lines = [line for line in lines if any(embedder.units(line))]
    require(len(lines) > 1, f"The text has no two lines of 1 to {LONGEST:,} characters. Give --probe.sentences a file.")
    layers = range(embedder.depth + 1)
    by_layer = embedder(lines, layers)
    raw = [mean_cosine(vectors) for vectors in by_layer]
    centred = [mean_cosine(vectors.double() - vectors.double().mean(0)) for vectors in by_layer]
    found.tables["sentence vectors"] = [
        {"layer": layer, "lines": len(lines), "mean cosine": raw[layer], "centred": centred[layer]} for layer in layers
    ]
    curves = {"raw": ([*map(float, layers)], raw), "centred": ([*map(float, layers)], centred)}
    found.charts["sentence vectors"] = Chart("layer", "mean cosine of two lines", curves)
    found.numbers |= {"sentence_mean_cosine": raw[-1], "sentence_mean_cosine_centred": centred[-1]}
