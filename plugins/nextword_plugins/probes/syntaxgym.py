"""Hu, Gauthier, Qian, Wilcox & Levy (2020), "A Systematic Assessment of Syntactic Generalization in Neural Language
Models". An item is right when the surprisals of its regions satisfy the suite's prediction.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Self

from nextword import Findings, LanguageModel, Probe, TextData
from nextword.errors import require
from nextword.language_model import is_masked
from nextword.surprisal import Scoring, Surprisal
from nextword.types import Record
from nextword_plugins.probes.accuracy import draw_accuracy, label_method, with_interval
from nextword_plugins.probes.formulas import holds
from nextword_plugins.probes.suites import Suite, read_suites

NOT_IN_THE_PAPER = {"fgd-embed3", "fgd-embed4", "nn-nv-rpl"}
SUITES_IN_THE_PAPER = 31


class SyntaxGym(Probe):
    """Whether surprisal by region goes as SyntaxGym's suites predict, by suite and by circuit (Hu et al., 2020)."""

    needs = ("lexicon",)
    panels = ("accuracy",)
    pictures = ("accuracy",)

    def __init__(
        self, path: str, respell: bool | None = None, boundary: bool = True, encoding: str | None = None
    ) -> None:
        """
        Args:
            path: A suite's JSON file, or a folder of them.
            respell: For a word model, spell the text as its vocabulary does: marks apart, lower case, N for numbers.
                By default, unless the model was trained on raw text.
            boundary: Charge a subword model's word for its own end, and not the next word.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
        """
        self.path = Path(path).expanduser()
        self.encoding = encoding
        self.scoring = Scoring(respell=respell, boundary=boundary)

    @classmethod
    def example(cls, folder: Path) -> Self:
        conditions = [
            {"condition_name": word, "regions": [{"region_number": 1, "content": f"a {word}"}]} for word in ("b", "c d")
        ]
        suite = {"predictions": ["(1;%b%) < (1;%c d%)"], "items": [{"item_number": 1, "conditions": conditions}]}
        (folder / "suite.json").write_text(json.dumps(suite))
        return cls(str(folder / "suite.json"))

    @cached_property
    def suites(self) -> list[Suite]:
        return read_suites(self.path, self.encoding)

    def check(self, task: LanguageModel) -> None:
        require(task.reads_lines, f"SyntaxGym is for models of running text, and {type(task).__name__} is none.")
        assert self.suites  # reads the files, so that an error in them shows before training

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        texts = []
        for suite in self.suites:
            for item in suite.items.values():
                texts += [list(regions.values()) for regions in item.values()]
        scored = iter(list(Surprisal(task, data.segment, self.scoring).of_pieces(texts)))
        axis = "pseudo-surprisal (bits)" if is_masked(task) else "surprisal (bits)"
        findings = Findings(sheets={"items": [], "regions": [], "means": []})
        rows = [_score_suite(suite, scored, findings, axis) for suite in self.suites]

        by_circuit = []
        for circuit in sorted({suite.circuit for suite in self.suites}):
            members = [row for row in rows if row["circuit"] == circuit]
            by_circuit.append({"circuit": circuit, "suites": len(members), **_mean_accuracy(members)})
        findings.tables = {"suites": rows, "circuits": by_circuit}
        findings.figures = {"accuracy": draw_accuracy(rows, "suite", "items"), **findings.figures}
        accuracy, low, high = _mean_accuracy(rows).values()
        findings.numbers = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
        published = [row for row in rows if row["suite"] not in NOT_IN_THE_PAPER and row["circuit"] != "other"]
        if len(published) == SUITES_IN_THE_PAPER:
            findings.numbers["accuracy_on_the_papers_suites"] = _mean_accuracy(published)["accuracy"]
        findings.numbers["coverage"] = mean(row["coverage"] for row in rows)
        findings.notes.append(
            "Accuracy is a mean over suites, with a 95% interval over items. A tie counts as wrong. A suite is judged "
            "by its first prediction, and items.tsv has the others. Coverage is the share without an unknown word."
        )
        label_method(task, findings)
        return findings


def _mean_accuracy(rows: list[Record]) -> dict[str, float]:
    return with_interval([(row["right"], row["items"]) for row in rows])


def _score_suite(suite: Suite, scored: Iterator[list[Record]], findings: Findings, axis: str) -> Record:
    """Return the suite's row of the table, and add its items, regions and figure to `findings`.

    `scored` yields the scores of each sentence's regions, and is advanced past this suite's sentences.
    """
    from nextword.report.profiles import RegionProfile

    profile = RegionProfile()
    right = covered = 0
    for number, item in suite.items.items():
        key: Record = {"suite": suite.name, "item": number}
        surprisals = {}
        has_unknown = False
        for condition, regions in item.items():
            bits = {}
            for (region, text), score in zip(regions.items(), next(scored), strict=True):
                bits[region] = score["surprisal"]
                has_unknown |= score["unknown"]
                row = key | {"condition": condition, "region": region, "content": text}
                row |= {"surprisal": round(bits[region], 6), "unknown": int(score["unknown"])}
                findings.sheets["regions"].append(row)
            surprisals[condition] = bits
            names = [f"{region} {suite.region_names.get(region, '')}".strip() for region in regions]
            profile.add("", condition, names, list(bits.values()), number)
        verdicts = [int(holds(formula, surprisals)) for formula in suite.formulas]
        findings.sheets["items"] += [key | {"prediction": n, "correct": x} for n, x in enumerate(verdicts, 1)]
        right += verdicts[0]
        covered += not has_unknown

    for row in profile.rows():
        means = {name: value for name, value in row.items() if name not in ("model", "place")}
        findings.sheets["means"].append({"suite": suite.name} | means)
    findings.figures[f"regions of {suite.name}"] = profile.figure(axis)
    count = len(suite.items)
    row = {"suite": suite.name, "circuit": suite.circuit, "items": count, "right": right}
    return row | with_interval([(right, count)]) | {"coverage": covered / count}
