"""What a study leaves beside its runs: tables, figures, a page and `summary.json`."""

import io
import json
import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from nextword import plots, tables
from nextword.config.options import amount
from nextword.contracts import Chart
from nextword.errors import UserError, printable
from nextword.files import replacing
from nextword_plugins.commands.compare import charts, page, summary
from nextword_plugins.commands.compare.comparison import Group, Result, require_one_task
from nextword_plugins.commands.study.plan import references
from nextword_plugins.commands.study.steps import Study, is_alone, spelt

RESULTS = ("summary.json", "table.md", "table.tex", "report.html")
DRAWN = "steps/figures.txt"  # the figures that are the study's own, which alone it may remove


def plan_rows(study: Study) -> tuple[list[dict[str, Any]], float]:
    """What `--dry_run` prints, and the seconds of training that are left."""
    rows, total = [], 0.0
    for name, plan in study.plans.items():
        first, steps, status = plan.variants[0], study.steps_of(plan), study.statuses[name]
        each = [variant.seconds for variant in plan.variants if variant.seconds]
        seconds = sum(each) / max(1, len(each)) * max(0, plan.runs - status.trained)
        total += seconds
        costs = {"tokens": first.tokens, "FLOPs": first.flops}
        rows.append(
            {"arm": name, "matched": spelt(plan.matched), "parameters": first.parameters}
            | {title: summary.rounded(count) for title, count in costs.items()}
            | {
                "runs": plan.runs,
                "steps done": f"{status.done} of {steps}",
                "training": duration(seconds) * bool(each),
            }
        )
    return rows, total


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:,.1f} h"
    )


def write(study: Study) -> tuple[list[tables.Rows], list[str]]:
    """Return the tables and the notes."""
    groups, rows = _groups(study), {}
    notes = list(study.warnings())
    require_one_task(list(groups.values()))
    for name, group in groups.items():
        arm = study.plans[name].arm
        peers = [other.name for other in study.design.arms if other.point == arm.point]
        rows[name] = summary.figures([groups[other] for other in peers if other in groups], group)
        if peers[0] not in groups:  # no other arm may pass for the baseline
            rows[name] |= dict.fromkeys(["difference_in", "difference", "low", "high", "interval_covers"])
    notes = list(map(printable, notes + [f"{name}: {row['note']}." for name, row in rows.items() if row["note"]]))
    arms = {name: _summary(study, name, groups.get(name), rows.get(name, {})) for name in study.plans}
    shown = list(groups.values())
    for probe in summary.probe_names(shown):
        notes += summary.probe_caveats(shown, probe)
        found_by = (result.findings[probe] for group in shown for result in group if probe in result.findings)
        if (split := next(found_by)["settings"].get("split")) not in (None, "test"):
            notes.append(f"Where {probe} reads the text, it reads the {split} split.")
    metric = _metric(shown) if shown else None
    last_drawn = (study.folder / DRAWN).read_text("utf-8").splitlines() if (study.folder / DRAWN).exists() else []
    for name in *RESULTS, *(f"figures/{Path(name).name}" for name in last_drawn):
        (study.folder / name).unlink(missing_ok=True)
    _put(study.folder / "summary.json", json.dumps({"headline": metric, "arms": arms, "notes": notes}, indent=1) + "\n")
    if not shown:
        return [], notes

    main = [_cells(row, arms[name]) for name, row in rows.items()]
    main = [{title: row.get(title, "") for title in main[0] if any(each.get(title) for each in main)} for row in main]
    found = [main, summary.length_rows(shown), *(summary.probe_rows(shown, p) for p in summary.probe_names(shown))]
    for suffix, style, remark in ("md", tables.markdown, "\\* {}\n"), ("tex", tables.latex, "% {}"):
        text = io.StringIO()
        for table in filter(None, found):
            style(table, text)
            print(file=text)
        for note in notes:
            print(remark.format(tables.escaped(note) if suffix == "md" else " ".join(note.split())), file=text)
        _put(study.folder / f"table.{suffix}", text.getvalue())
    drawn = charts.draw(shown)
    if study.design.axis:
        drawn.curves["scaling"] = _scaling(study, groups, str(metric))
    _put(study.folder / DRAWN, "\n".join(charts.write(study.folder / "figures", drawn, ("svg", "pdf"))))
    page.write(study.folder / "report.html", shown, main, notes, drawn, None)
    return list(filter(None, found)), notes


def _groups(study: Study) -> dict[str, Group]:
    groups = {}
    for name, status in study.statuses.items():
        group = Group()
        for seed, path in list(status.tests.items()):
            try:
                result = Result.read(str(path))
            except UserError as error:  # as when its perplexity has overflowed
                status.failures[f"use {name}, seed {seed}"], status.whole = str(error), False
                del status.tests[seed]
                continue
            result.name = name + f", seed {seed}" * (not is_alone(study.plans[name]))
            result.findings = {probe: result.findings[probe] for probe in status.probed.get(seed, [])}
            for probe, found in result.findings.items():  # arm:NAME is one setting, though each seed has its own run
                given = study.plans[name].arm.probes[probe].items()
                found["settings"] |= {key.removeprefix("probe."): value for key, value in given if references(value)}
            group.append(result)
        if group:
            group.label, groups[name] = name, group
    return groups


def _metric(groups: list[Group]) -> str:
    """The figure in which all of them can be compared."""
    one_vocabulary = len({group.protocol["vocabulary"] for group in groups}) == 1
    return groups[0].headline or ("perplexity" if one_vocabulary else "bits_per_byte")


def _summary(study: Study, name: str, group: Group | None, row: dict[str, Any]) -> dict[str, Any]:
    plan, status = study.plans[name], study.statuses[name]
    figure = group and (group.headline or "perplexity")
    ends = {"mean": "difference", "low": "low", "high": "high", "in": "difference_in", "covers": "interval_covers"}
    results = dict(zip(map(str, status.tests), group or [], strict=True))
    probes = summary.probe_names([group]) if group else []
    return {
        "parameters": row.get("parameters", plan.variants[0].parameters),
        "matched": plan.matched,
        "chosen": status.chosen.tuned if status.chosen else None,
        "trials": [{"settings": variant.tuned, "validation": found} for variant, found in status.trials],
        "figure": figure or None,
        "values": {seed: result.record[str(figure)] for seed, result in results.items()},
        "difference": {key: row[own] for key, own in ends.items()} if row.get("difference_in") else None,
        "probes": {
            probe: {seed: each.findings[probe]["numbers"] for seed, each in results.items() if probe in each.findings}
            for probe in probes
        },
        "runs": {seed: each.folder.relative_to(study.folder).as_posix() for seed, each in results.items()},
        "failures": status.failures,
    }


def _cells(row: dict[str, Any], arm: dict[str, Any]) -> dict[str, str]:
    cells = summary.formatted(row)
    return {"arm": cells.pop("run"), "settings": spelt(arm["matched"] | (arm["chosen"] or {}))} | cells


def _scaling(study: Study, groups: dict[str, Group], metric: str) -> Figure:
    """Sizes are those that the models have, and not those that were aimed at."""
    axis, lines = str(study.design.axis), dict[str, list[tuple[Any, list[float]]]]()
    for name, group in groups.items():
        arm = study.plans[name].arm
        x = amount(axis, arm.point, 10**24) if axis in ("tokens", "flops", "parameters") else arm.point
        if axis == "parameters":
            x = group.record["parameters" if arm.match.get("embeddings", True) else "parameters_without_embeddings"]
        lines.setdefault(arm.line, []).append((x, [result.record[metric] for result in group]))
    numbers = all(type(x) in (int, float) and math.isfinite(x) for points in lines.values() for x, _ in points)
    seeds = {}
    for line, points in lines.items():
        points = sorted(points) if numbers else [(plots.plain(str(x)), values) for x, values in points]
        seeds[line] = [x for x, _ in points], [values for _, values in points]
    logarithmic = numbers and all(x > 0 for xs, _ in seeds.values() for x in xs)
    with plots.style():
        return plots.draw(charts.banded(Chart(axis, metric.replace("_", " "), {}, log_x=logarithmic), seeds))


def _put(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
