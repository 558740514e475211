"""Hu, Gauthier, Qian, Wilcox & Levy (2020), "A Systematic Assessment of Syntactic Generalization in Neural Language
Models". An item is right when the surprisals of its regions satisfy the suite's prediction.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any, Self

from nextword import Findings, LanguageModel, Probe, TextData
from nextword.surprisal import Scoring, Surprisal
from nextword_plugins.probes.accuracy import draw_accuracy, with_interval
from nextword_plugins.probes.formulas import holds
from nextword_plugins.probes.suites import Suite, read_suites

NOT_IN_THE_PAPER = {"fgd-embed3", "fgd-embed4", "nn-nv-rpl"}


class SyntaxGym(Probe):
    """Whether surprisal by region goes as SyntaxGym's suites predict, by suite and by circuit (Hu et al., 2020)."""

    panels = ("accuracy",)
    pictures = ("accuracy",)

    def __init__(self, path: str, respell: bool = False, boundary: bool = True, encoding: str | None = None) -> None:
        """
        Args:
            path: A suite's JSON file, or a folder of them.
            respell: For a word model, spell the text as its vocabulary does: marks apart, lower case, N for numbers.
            boundary: Charge a subword model's word for its own end, and not the next word.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
        """
        self.path, self.encoding = Path(path).expanduser(), encoding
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
        assert self.suites  # so that a fault in the files shows before training

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        items = (item for suite in self.suites for item in suite.items.values())
        texts = ([*regions.values()] for item in items for regions in item.values())
        scored = iter([*Surprisal(task, data.segment, self.scoring).of_pieces(texts)])
        found = Findings(sheets={"items": [], "regions": [], "means": []})
        rows = [self._judge(suite, scored, found) for suite in self.suites]

        def together(rows: list[dict[str, Any]]) -> dict[str, float]:
            return with_interval([(row["right"], row["items"]) for row in rows])

        circuits = {
            name: [row for row in rows if row["circuit"] == name] for name in sorted(r["circuit"] for r in rows)
        }
        by_circuit = [{"circuit": name, "suites": len(own), **together(own)} for name, own in circuits.items()]
        found.tables = {"suites": rows, "circuits": by_circuit}
        found.figures = {"accuracy": draw_accuracy(rows, "suite", "items"), **found.figures}
        accuracy, low, high = together(rows).values()
        found.numbers = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
        published = [row for row in rows if row["suite"] not in NOT_IN_THE_PAPER and row["circuit"] != "other"]
        if len(published) == 31:
            found.numbers["accuracy_on_the_papers_suites"] = together(published)["accuracy"]
        found.numbers["coverage"] = mean(row["coverage"] for row in rows)
        found.notes.append(
            "Accuracy is a mean over suites, with a 95% interval over items. A tie counts as wrong. A suite is judged "
            "by its first prediction, and items.tsv has the others. Coverage is the share without an unknown word."
        )
        return found

    def _judge(self, suite: Suite, scored: Iterator[list[dict[str, Any]]], found: Findings) -> dict[str, Any]:
        """The suite's row. Its items, regions and figure are added to `found`."""
        from nextword.report.profiles import RegionProfile

        profile, right, covered = RegionProfile(), 0, 0
        for number, item in suite.items.items():
            where, surprisals, unknown = {"suite": suite.name, "item": number}, {}, False
            for (condition, regions), rows in zip(item.items(), scored, strict=False):
                surprisals[condition] = {region: row["surprisal"] for region, row in zip(regions, rows, strict=True)}
                names = [f"{region} {suite.region_names.get(region, '')}".strip() for region in regions]
                profile.add("", condition, names, [*surprisals[condition].values()], number)
                unknown |= any(row["unknown"] for row in rows)
                for (region, text), row in zip(regions.items(), rows, strict=True):
                    figures = {"surprisal": round(row["surprisal"], 6), "unknown": int(row["unknown"])}
                    found.sheets["regions"].append(
                        where | {"condition": condition, "region": region, "content": text} | figures
                    )
            verdicts = [int(holds(formula, surprisals)) for formula in suite.formulas]
            found.sheets["items"] += [where | {"prediction": n, "correct": x} for n, x in enumerate(verdicts, 1)]
            right, covered = right + verdicts[0], covered + (not unknown)
        means = ({name: x for name, x in row.items() if name not in ("model", "place")} for row in profile.rows())
        found.sheets["means"] += ({"suite": suite.name} | row for row in means)
        found.figures[f"regions of {suite.name}"] = profile.figure("surprisal (bits)")
        count = len(suite.items)
        row = {"suite": suite.name, "circuit": suite.circuit, "items": count, "right": right}
        return row | with_interval([(right, count)]) | {"coverage": covered / count}
