"""Geometry's measure of sentence vectors: any two are similar, until their mean is subtracted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from nextword import Chart, Findings, LanguageModel, TextData
from nextword.data.text import read_lines
from nextword.embedding import Embedder
from nextword.errors import require
from nextword.scoring import Line
from nextword_plugins.probes.isotropy import mean_cosine
from nextword_plugins.probes.passages import spread

MIN_LINES = 20
MAX_LINES = 2000
MAX_CHARACTERS = 2000  # a longer line of a split is a document, and would cost too much


def lines_of_file(path: str, encoding: str | None) -> list[str]:
    """Return an evenly spaced sample of a file's lines."""
    lines = [line for line in read_lines(Path(path).expanduser(), encoding, "--probe.encoding") if line.strip()]
    require(len(lines) > 1, f"Geometry compares sentences, and {path} has fewer than two lines.")
    return [lines[number] for number in spread(range(len(lines)), MAX_LINES)]


def lines_of_split(data: TextData, name: str, tokens: int) -> list[str]:
    """Return lines from all over a split, with about this many tokens together."""
    blocks = data.source(name).blocks
    total = sum(1 for _ in _short_lines(blocks))
    count = min(MAX_LINES, max(MIN_LINES, total * tokens // len(data.split(name))))
    chosen = set(spread(range(total), count).tolist())
    return [line for number, line in enumerate(_short_lines(blocks)) if number in chosen]


def _short_lines(blocks: Callable[[], Iterable[str]]) -> Iterator[str]:
    """Yield the lines that are neither blank nor too long, without ever holding a long one whole."""
    unfinished = ""
    for block in blocks():
        *lines, unfinished = (unfinished[: MAX_CHARACTERS + 1] + block).split("\n")
        yield from (line for line in lines if len(line) <= MAX_CHARACTERS and line.strip())
    if len(unfinished) <= MAX_CHARACTERS and unfinished.strip():
        yield unfinished


def describe_sentences(task: LanguageModel, segment: int, texts: Sequence[str], findings: Findings) -> None:
    """Add the lines' mean cosine at each layer to `findings`. A line's vector is the one `nextword embed` gives."""
    embedder = Embedder(task, segment)
    lines = [Line(n, text, task.tokenizer) for n, text in enumerate(texts, 1)]
    lines = [line for line in lines if any(embedder.units(line))]
    require(
        len(lines) > 1,
        f"The text has no two lines of 1 to {MAX_CHARACTERS:,} characters. Give --probe.sentences a file.",
    )
    layers = range(embedder.depth + 1)
    by_layer = embedder(lines, layers)
    raw = [mean_cosine(vectors) for vectors in by_layer]
    centred = [mean_cosine(vectors.double() - vectors.double().mean(0)) for vectors in by_layer]
    findings.tables["sentence vectors"] = [
        {"layer": layer, "lines": len(lines), "mean cosine": raw[layer], "centred": centred[layer]} for layer in layers
    ]
    xs: list[float] = list(layers)
    curves = {"raw": (xs, raw), "centred": (xs, centred)}
    findings.charts["sentence vectors"] = Chart("layer", "mean cosine of two lines", curves)
    findings.numbers |= {"sentence_mean_cosine": raw[-1], "sentence_mean_cosine_centred": centred[-1]}
