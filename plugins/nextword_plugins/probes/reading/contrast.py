"""The difference between conditions at a critical word, as in van Schijndel & Linzen (2021) and Huang et al. (2024).

Bits become milliseconds through a regression on filler sentences, which never sees the experimental ones.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from nextword import Findings, LanguageModel
from nextword.data.stimuli import listed
from nextword.errors import require
from nextword.surprisal import Scoring, Surprisal
from nextword.types import Record
from nextword_plugins.probes.reading.analysis import Analysis, flattened, in_words
from nextword_plugins.probes.reading.effects import READERS, Effect, read_effects
from nextword_plugins.probes.reading.inference import mean_interval, with_interval
from nextword_plugins.probes.reading.items import ItemSheet, Pair, pairs_of
from nextword_plugins.probes.reading.prediction import Experiment
from nextword_plugins.probes.reading.readings import as_cells
from nextword_plugins.probes.reading.times import ReadingTimes, WordScores
from nextword_plugins.sheets import TableSource, require_workbook, table_path

MOST_SHOWN = 60  # different critical words


class ItemScores(NamedTuple):
    """A model's figures."""

    surprisal: np.ndarray  # [words of all sentences]
    unknown: np.ndarray
    of_times: WordScores | None  # for the words of the table of reading times


class Contrast(Analysis[ItemScores]):
    """The difference between conditions at a critical word and after it, in bits and in ms (Huang et al., 2024)."""

    pictures = ("effects",)

    def __init__(
        self,
        path: TableSource,
        column: str,
        critical: str | None = None,
        position: int | None = None,
        count_from: int = 1,
        after: int = 2,
        item: str | None = None,
        condition: str | None = None,
        conditions: str | None = None,
        by: str | None = None,
        order: str | None = None,
        effects: TableSource | None = None,
        times: ReadingTimes | None = None,
        respell: bool | None = None,
        boundary: bool = True,
        leading_space: bool = False,
        sheet: int | str | None = None,
        encoding: str | None = None,
        accept: str | None = None,
    ) -> None:
        """
        Args:
            path: A table of the experiment's sentences.
            column: The column of sentences, or one for each condition, with commas between them.
            critical: The column with the critical word's number, or one for each of `column`. With `order`, it may
                also be a mark that the critical row is the first to have, as in "region = verb".
            position: That number itself, if it is the same in all sentences.
            count_from: The number of a sentence's first word.
            after: How many words after the critical one are compared too.
            item: The column that pairs the sentences. By default `item`, or in a wide sheet without one, the row.
            condition: The column of conditions, where there is one column of sentences.
            conditions: Those to compare: each minus the last. By default all, in the table's order.
            by: A column, such as the construction, each of whose values gets a contrast of its own.
            order: The column that numbers the rows of a sentence, if each word or region has one.
            effects: A table of the readers' effects in ms, with the columns offset, mean, low, high and contrast.
            times: Reading times, under the options of ReadingTimes. Its sentences that are in `path` give the readers'
                effects, and the others are the fillers from which milliseconds are predicted.
            respell: For a word model, spell the text as its vocabulary does.
            boundary: Charge a subword model's word for its own end, and not the next word.
            leading_space: Put a space before each sentence's first word.
            sheet: The sheet of an Excel workbook that has several, by name or counted from 1.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
            accept: What looks like a slip in the table and is meant, with commas between them.
        """
        require(0 <= after <= 20, f"after must be from 0 to 20 words, not {after}.")
        file = table_path(path, self)
        require_workbook(sheet, "--probe.sheet", [file])
        self.sheet = ItemSheet(
            file,
            listed(column),
            listed(critical),
            position,
            count_from,
            item,
            condition,
            by,
            order,
            accept,
            encoding,
            sheet,
            listed(conditions),
        )
        self.after = after
        self.named_conditions = listed(conditions)
        self.effects_path = None if effects is None else table_path(effects, self)
        self.scoring = Scoring(respell=respell, boundary=boundary, leading_space=leading_space)
        self.times = times
        if times:
            require(
                times.scoring in (Scoring(), self.scoring),
                "Fillers are scored as the items are, so give respell, boundary and leading_space to Contrast itself.",
            )
            times.scoring = self.scoring
            times.prefix = "--probe.times."

    @classmethod
    def example(cls, folder: Path) -> Self:
        (folder / "items.tsv").write_text("one\tother\na b c a\tb b c a\nc a b a\ta a b a\n")
        return cls(str(folder / "items.tsv"), "one,other", position=3)

    @cached_property
    def experiment(self) -> Experiment:
        stimuli, sentences = self.sheet.read()
        return Experiment(stimuli, sentences, self.times)

    @cached_property
    def conditions(self) -> list[str]:
        return self.named_conditions or list(
            dict.fromkeys(sentence.condition for sentence in self.experiment.sentences)
        )

    @cached_property
    def contrasts(self) -> dict[str, list[Pair]]:
        """The pairs of sentences, by the name of their contrast."""
        contrasts = {}
        for (by, condition), pairs in pairs_of(self.experiment.sentences, self.conditions).items():
            difference = f"{condition} − {self.conditions[-1]}"
            contrasts[by if by and len(self.conditions) == 2 else ": ".join(filter(None, [by, difference]))] = pairs
        return contrasts

    @cached_property
    def published(self) -> list[Effect]:
        if not self.effects_path:
            return []
        has_times = not np.isnan(self.experiment.observed).all()
        require(not has_times, "Leave out --probe.effects: --probe.times has the readers' times for these sentences.")
        return read_effects(self.effects_path, self.contrasts, self.after, self.sheet.encoding)

    def check(self, task: LanguageModel) -> None:
        assert self.contrasts and self.published is not None  # reads the files, so that errors show before training

    def score(self, surprisal: Surprisal) -> ItemScores:
        texts = [sentence.pieces for sentence in self.experiment.sentences]
        scored = surprisal.of_pieces(texts) if self.sheet.order else surprisal.of_lines(map(" ".join, texts))
        rows = list(chain.from_iterable(rows[: len(text)] for rows, text in zip(scored, texts, strict=True)))
        bits, unknown = (np.array([row[name] for row in rows], float) for name in ("surprisal", "unknown"))
        require(np.isfinite(bits).all(), "The model gives some words zero probability.")
        return ItemScores(
            bits, unknown, self.times.score(surprisal) if self.times and self.experiment.has_fillers else None
        )

    def _words(self, pair: Pair, offset: int) -> list[int] | None:
        """Return the indices among all words of those `offset` words after the critical ones, if both are there."""
        indices = []
        for index in pair.first, pair.second:
            sentence = self.experiment.sentences[index]
            later = [place for place, piece in enumerate(sentence.pieces) if piece and place >= sentence.critical]
            if offset >= len(later):
                return None
            indices.append(self._starts[index] + later[offset])
        return indices

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((len(sentence.pieces) for sentence in self.experiment.sentences), initial=0))

    def _differences(self, source: str, unit: str, values: np.ndarray) -> Iterator[Record]:
        """Yield each item's difference in `values` [words] at each word, where both conditions have a value."""
        words = [piece for sentence in self.experiment.sentences for piece in sentence.pieces]
        for contrast, pairs in self.contrasts.items():
            for offset in range(self.after + 1):
                for pair in pairs:
                    indices = self._words(pair, offset)
                    if indices and not np.isnan(values[indices]).any():
                        first, second = values[indices].tolist()
                        labels = {
                            "contrast": contrast,
                            "source": source,
                            "unit": unit,
                            "offset": offset,
                            "item": pair.item,
                        }
                        typed = {"word": words[indices[0]], "word_of_baseline": words[indices[1]]}
                        yield labels | typed | {"value": first, "baseline": second, "difference": first - second}

    def analyse(self, scores: dict[str, ItemScores]) -> Findings:
        from nextword_plugins.probes.reading import figures

        experiment = self.experiment
        findings = Findings()
        columns = {(model, "bits"): scored.surprisal for model, scored in scores.items()}
        for model, scored in scores.items():
            if scored.of_times:
                columns[model, "ms"] = experiment.predicted(model, scored.surprisal, scored.of_times, findings)
            if scored.unknown.any():
                findings.notes.append(
                    f"{model} lacks {int(scored.unknown.sum()):,} of the words, which cost what <unk> does."
                )
        if not np.isnan(experiment.observed).all():
            columns[READERS, "ms"] = experiment.observed
        differences = [row for labels, values in columns.items() for row in self._differences(*labels, values)]

        by_effect: dict[tuple[str, str, str, int], list[float]] = {}
        for row in differences:
            by_effect.setdefault((row["contrast"], row["source"], row["unit"], row["offset"]), []).append(
                row["difference"]
            )
        effects = [
            Effect(*labels, *mean_interval(np.array(values)), len(values)) for labels, values in by_effect.items()
        ]
        of_models = [effect for effect in effects if effect.source != READERS]
        findings.numbers = flattened(_by_label(of_models))
        findings.tables = {"effects": self._table(effects + self.published)} | findings.tables
        findings.figures["effects"] = figures.effects(effects + self.published)
        findings.sheets["means"] = [effect._asdict() for effect in effects + self.published]
        findings.sheets["differences"] = differences
        findings.sheets["rows"] = self._word_rows(columns)
        findings.methods = " ".join(filter(None, [self._methods(), experiment.methods(), *findings.notes]))
        critical = Counter(sentence.pieces[sentence.critical] for sentence in experiment.sentences)
        shown = ", ".join(f"{word} ({count})" for word, count in critical.most_common(MOST_SHOWN))
        findings.notes.append(f"Critical words: {shown}{', and others' if len(critical) > MOST_SHOWN else ''}.")
        return findings

    def _table(self, effects: list[Effect]) -> list[Record]:
        """Return a row for each contrast, source and unit, with a column for each word."""
        titles = ["critical word", *(f"+{offset}" for offset in range(1, self.after + 1))]
        rows: dict[tuple[str, str, str], Record] = {}
        counts: dict[tuple[str, str, str], set[int]] = {}
        for effect in sorted(effects, key=lambda effect: [*self.contrasts].index(effect.contrast)):
            labels = effect.contrast, effect.source, effect.unit
            empty = dict(zip(["contrast", "source", "unit"], labels, strict=True)) | dict.fromkeys(
                ["items", *titles], ""
            )
            row = rows.setdefault(labels, empty)
            row[titles[effect.offset]] = with_interval(
                effect.mean, effect.low, effect.high, 2 if effect.unit == "bits" else 1
            )
            if effect.items:
                seen = counts.setdefault(labels, set())
                seen.add(effect.items)
                row["items"] = " to ".join(map(str, sorted({min(seen), max(seen)})))
        return list(rows.values())

    def _word_rows(self, columns: dict[tuple[str, str], np.ndarray]) -> list[Record]:
        rows = [
            {"item": one.item, "by": one.by, "condition": one.condition, "word_number": place + 1}
            | {"offset": place - one.critical, "word": piece}
            for one in self.experiment.sentences
            for place, piece in enumerate(one.pieces)
        ]
        for (source, unit), values in columns.items():
            for row, cell in zip(rows, as_cells(values), strict=True):
                row[f"{source}.{unit}"] = cell
        return rows

    def _methods(self) -> str:
        has_regions = any(" " in piece for sentence in self.experiment.sentences for piece in sentence.pieces)
        pieces = "regions" if has_regions else "words"
        later = f" and at each of the next {self.after} {pieces}" if self.after else ""
        separately = f", separately for each {self.sheet.by}" if self.sheet.by else ""
        published = (
            f" The readers' effects were taken as they stand in {self.effects_path.name}." if self.effects_path else ""
        )
        return (
            f"Within each item, {self.conditions[-1]} was subtracted from {in_words(self.conditions[:-1])}, "
            f"at the critical word{later}{separately}. Punctuation counted with the word that bears it. Intervals are "
            f"Student's 95% intervals over items.{published}"
        )


def _by_label(effects: list[Effect]) -> dict[tuple[str, ...], dict[str, float | None]]:
    """Return the means as bits_0, ms_1 and so on, by their source and contrast."""
    numbers: dict[tuple[str, ...], dict[str, float | None]] = {}
    for effect in effects:
        numbers.setdefault((effect.source, effect.contrast), {})[f"{effect.unit}_{effect.offset}"] = effect.mean
    return numbers
