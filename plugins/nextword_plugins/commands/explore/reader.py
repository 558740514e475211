"""Answers the page's questions about one model. Every answer is plain data."""

import base64
from collections.abc import Iterator
from functools import cached_property
from math import exp

from nextword import Findings, Model, Probe, plots, registry, tables
from nextword.config import catalogue
from nextword.data.text import normalize
from nextword.diagnostics import warn
from nextword.errors import UserError, one_line, printable, require
from nextword.runs.probing import isolated_eval
from nextword.scoring.continuations import Continuations
from nextword.surprisal import Scoring, Surprisal
from nextword.surprisal.measures import Figures, Unit
from nextword.types import Record
from nextword_plugins.commands.score.table import number_words
from nextword_plugins.tokenizers.bpe import BPE

EXPECTED = 8  # words that are listed at a place
CONTINUED = 40  # tokens


class Reader:
    """One loaded model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._surprisals: dict[Unit, Surprisal] = {}  # which are slow to make for a large vocabulary

    def _surprisal(self, unit: Unit) -> Surprisal:
        if unit not in self._surprisals:
            self._surprisals[unit] = Surprisal(self.model.language_model, self.model.segment, Scoring(unit))
        return self._surprisals[unit]

    def describe(self) -> Record:
        """Return what the model can do. It also reads a word, so that its first answer is as quick as the others."""
        task = self.model.task
        scores = task.reads_lines
        if scores:
            try:
                self.score(["a"], "word")
            except UserError:  # as for a model that only gives vectors
                scores = False
        return {
            "scores": scores,
            "method": self._surprisal("word").method if scores else None,
            "continues": scores and "text" in task.offers,
        }

    def score(self, texts: list[str], unit: Unit) -> list[list[Figures]]:
        """Return the rows that `score` gives for each text."""
        surprisal = self._surprisal(unit)
        lines = list(surprisal.of_lines(texts))
        for text, rows in zip(texts, lines, strict=True):
            number_words(rows[:-1] if surprisal.scores_end else rows, text, unit)
        self._point_out_rare_characters("".join(texts))
        return lines

    def _point_out_rare_characters(self, text: str) -> None:
        """Subwords can spell any character, so no word is unknown. But one that has no token costs many bits."""
        tokenizer = self.model.task.tokenizer
        if isinstance(tokenizer, BPE):
            rare = [one for one in dict.fromkeys(normalize(text)) if len(tokenizer.split(one)) > 1]
            if rare:
                warn(f"Its training text seldom or never has {' '.join(rare[:12])}, so those are very surprising.")

    def expected(self, text: str, unit: Unit, index: int) -> list[Record]:
        """Return the likeliest words in the place of a text's row, as the measure `top` has them."""
        surprisal = self._surprisal(unit)
        require(not surprisal.method, "A masked model sees the word's length, so it has no list of whole words.")
        (scored,) = surprisal.scorer.read([surprisal._cut(1, text)])
        require(0 <= index < len(scored.rows), "There is no such word.")
        (choices,) = self._continuations(scored, index)
        return [{"word": word, "probability": exp(log_prob)} for log_prob, word in choices]

    @cached_property
    def _continuations(self) -> Continuations:
        return Continuations(self._surprisal("word").scorer, EXPECTED)

    def continued(self, text: str, temperature: float, seed: int) -> str:
        return printable(self.model.generate(text, max_tokens=CONTINUED, temperature=temperature, seed=seed))

    def views(self, text: str, word: str | None) -> list[Record]:
        """Return what each installed probe shows. One that fails says so, and the others still appear."""
        task = self.model.task
        task.attach(self.model.data)
        views = []
        for probe in self._probes:
            try:
                with isolated_eval(task), plots.style():
                    findings = probe.view(task, self.model.data, text, word)  # type: ignore[arg-type]
                    views += list(_as_views(findings)) if findings else []
            except Exception as error:
                views.append({"note": f"{one_line(error)} (from the probe {probe.__name__})"})
        return views

    @cached_property
    def _probes(self) -> list[type[Probe]]:
        probes: list[type[Probe]] = [*map(registry.load, catalogue.names("probe"))]
        return [probe for probe in probes if {*probe.needs} <= {*self.model.task.offers}]


def _as_views(findings: Findings) -> Iterator[Record]:
    figures = {title: plots.draw(chart) for title, chart in findings.charts.items()} | findings.figures
    for title, figure in figures.items():
        image = base64.b64encode(plots.render(figure, "svg")).decode()
        yield {"title": title, "image": f"data:image/svg+xml;base64,{image}"}
    numbers = [{"measure": name, "value": value} for name, value in findings.numbers.items()]
    for title, rows in (findings.tables | {"numbers": numbers}).items():
        if rows:
            yield {"title": title, "rows": [[*rows[0]], *([*map(tables.cell, row.values())] for row in rows)]}
    for note in findings.notes:
        yield {"note": note}
