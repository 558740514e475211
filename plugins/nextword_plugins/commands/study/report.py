"""Writes what a study leaves beside its runs: tables, figures, a page and `summary.json`."""

import io
import json
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from nextword import UserError, tables
from nextword.errors import printable
from nextword.files import replacing
from nextword.privacy import map_texts, names_only
from nextword.types import Config, Record
from nextword_plugins.commands.compare import charts, page, summary
from nextword_plugins.commands.compare.comparison import Group, Result, common_metric, require_one_task
from nextword_plugins.commands.study import differences, outputs, scaling, table
from nextword_plugins.commands.study.design import references
from nextword_plugins.commands.study.steps import Study, describe
from nextword_plugins.latex import write_latex_float

OF_RUNNING_TEXT = {"perplexity", "pseudo_log_likelihood"}  # causal and masked arms can share a study, for its probes


def print_plan(study: Study, jobs: int, out: IO[str]) -> None:
    """Print each arm's size and cost, and the time that is left, for `--dry_run`."""
    study.ready_steps()
    rows = []
    total_seconds = 0.0
    for name, plan in study.plans.items():
        first = plan.variants[0]
        done = study.statuses[name].done.values()
        runs_left = max(0, plan.runs - sum(step.command[0] == "fit" for step in done))
        seconds = runs_left * sum(variant.seconds or 0 for variant in plan.variants) / len(plan.variants)
        total_seconds += seconds
        row = {
            "arm": name,
            "matched": describe(plan.matched),
            "parameters": first.parameters,
            "tokens": summary.rounded(first.tokens),
            "FLOPs": summary.rounded(first.flops),
            "runs": plan.runs,
            "steps done": f"{len(done)} of {study.count_steps(plan)}",
            "training": _duration(seconds) if first.seconds else "",
        }
        rows.append(row)
    tables.terminal(rows, out)
    estimate = _duration(total_seconds / jobs)
    print(f"\nTraining will take about {estimate} here, judged by a few steps of each arm. Testing is extra.", file=out)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


def write(study: Study, out: IO[str]) -> list[str]:
    """Write the results to the study's folder, print the tables, and return the notes."""
    with outputs.publishing(study.folder) as draft:
        return _write_into(draft, study, out)


def _write_into(folder: Path, study: Study, out: IO[str]) -> list[str]:
    groups_by_arm = _read_groups(study)
    groups = list(groups_by_arm.values())
    if not {group.metric for group in groups} <= OF_RUNNING_TEXT:
        require_one_task(groups)
    like_baseline = {name: group for name, group in groups_by_arm.items() if group.metric == groups[0].metric}
    metric = common_metric([*like_baseline.values()]) if groups else None
    rows = {name: _compare_with_baseline(study, name, groups_by_arm, metric) for name in groups_by_arm}
    notes = [*map(printable, study.warnings()), *summary.notes(rows.values()), *_probe_notes(groups)]
    notes = [study.without_folders(note) for note in notes]
    arms = {name: _summarize(study, name, groups_by_arm.get(name, Group()), rows.get(name, {})) for name in study.plans}

    settings = {
        name: differences.settings_of(plan, study.statuses[name], study.statuses) for name, plan in study.plans.items()
    }
    differing = differences.differing(settings)
    notes += differences.output_layer_notes(differing, study.plans)
    record = {"headline": metric, "arms": arms, "differences": differing, "notes": notes}
    if metric:
        figures = charts.draw(groups)
        laws: dict[str, scaling.PowerLaw] = {}
        if study.design.axis:
            figures.curves["scaling"], laws = scaling.draw(study.design, like_baseline, metric)
            record["power_laws"] = {name: law._asdict() for name, law in laws.items()}
        cells = {}
        for name, row in rows.items():
            tuned = describe(arms[name]["matched"] | arms[name]["chosen"])
            cells[name] = table.cells_of(row, groups_by_arm[name], tuned, settings[name], metric)
        for column in study.design.columns:
            if not any(column in own for own in cells.values()):
                notes.append(f"No arm has a value for the column {column}.")
        main_table, caption = table.main_table(cells, groups_by_arm, metric, study.design)
        captioned = [
            (main_table, caption),
            (summary.length_rows(groups), "The test figure by length."),
            (scaling.rows(laws), scaling.CAPTION),
            *((summary.probe_rows(groups, name), f"The findings of {name}.") for name in summary.probe_names(groups)),
        ]
        _write_tables(folder, out, captioned, differing, notes, study.design.name)
        charts.write(folder / "figures", figures, ("svg", "pdf"))
        page.write(
            folder / "report.html", groups, main_table, notes, figures, None, caption, differences.rows(differing)
        )
    _write_text(folder / "summary.json", json.dumps(names_only(record), indent=1, default=str) + "\n")
    return notes


def _write_tables(
    folder: Path,
    out: IO[str],
    captioned: Sequence[tuple[tables.Rows, str]],
    differing: Mapping[str, Config],
    notes: list[str],
    label: str,
) -> None:
    """Print the tables, of which the first is the main one, and write them with the settings that differ."""
    markdown = io.StringIO()
    latex = io.StringIO()
    settings = differences.rows(differing)
    written = [(rows, caption) for rows, caption in [*captioned, (settings, differences.CAPTION)] if rows]
    for index, (rows, caption) in enumerate(written):
        if rows is not settings:  # which can be long
            tables.terminal(rows, out)
            print(f"\n{textwrap.fill(printable(caption), 100)}\n", file=out)
        markdown.write(f"{tables.escaped(caption)}\n\n")
        tables.markdown(rows, markdown)
        write_latex_float(rows, latex, caption, f"{label}-{index + 1}", [] if index else notes)
        for file in markdown, latex:
            print(file=file)
    if names := differences.with_several_values(differing):
        print(textwrap.fill(f"The arms differ in {', '.join(names)}. table.md has the values.", 100), file=out)
    for note in notes:
        markdown.write(f"\\* {tables.escaped(note)}\n\n")
    _write_text(folder / "table.md", markdown.getvalue())
    _write_text(folder / "table.tex", latex.getvalue())


def _read_groups(study: Study) -> dict[str, Group]:
    """Return the results of each arm that has any. A result that cannot be used becomes a failure of its arm."""
    groups: dict[str, Group] = {}
    for name, status in study.statuses.items():
        plan = study.plans[name]
        for seed, path in list(status.tests.items()):
            try:
                result = Result.read(str(path))
            except UserError as error:  # as when its perplexity has overflowed
                status.failures[f"use {name}, seed {seed}"] = str(error)
                status.complete = False
                del status.tests[seed]
                continue
            result.name = plan.label(name, seed)
            result.findings = {probe: result.findings[probe] for probe in status.probed[seed]}
            for probe, findings in result.findings.items():
                for option, value in plan.arm.probes[probe].items():
                    if references(value):  # arm:NAME is one setting, though it stands for another run in each seed
                        findings["settings"][option.removeprefix("probe.")] = value
            groups.setdefault(name, Group()).append(result)
            groups[name].label = name
    return groups


def _compare_with_baseline(study: Study, name: str, groups: dict[str, Group], metric: str | None) -> Record:
    """Return an arm's row. Among causal and masked arms, the baseline is the first of its own kind."""
    arm = study.plans[name].arm
    by_name = study.design.peers(arm)
    peers = [peer.name for peer in by_name.values()]
    if arm.against:
        peers = list(dict.fromkeys([by_name[arm.against].name, name]))
    peers = [peer for peer in peers if peer not in groups or groups[peer].metric == groups[name].metric]
    compared = [groups[peer] for peer in peers if peer in groups]
    row = summary.figures(compared, groups[name], study.design.paired, metric)
    if peers[0] not in groups:  # no other arm may be taken for the baseline
        row |= dict.fromkeys(summary.DIFFERENCE_COLUMNS)
    return row


def _probe_notes(groups: list[Group]) -> list[str]:
    notes = []
    for probe in summary.probe_names(groups):
        notes += summary.probe_caveats(groups, probe)
        split = summary.probed_results(groups, probe)[0].findings[probe]["settings"].get("split")
        if split not in (None, "test"):
            notes.append(f"Where {probe} reads the text, it reads the {split} split.")
    return notes


def _summarize(study: Study, name: str, group: Group, row: Record) -> Record:
    """Return an arm's entry in `summary.json`."""
    plan = study.plans[name]
    status = study.statuses[name]
    results = dict(zip(status.tests, group, strict=True))
    difference = None
    if row.get("difference_in"):
        values = [row[column] for column in summary.DIFFERENCE_COLUMNS]
        difference = dict(zip(["in", "mean", "low", "high", "covers"], values, strict=True))
    probes: dict[str, Record] = defaultdict(dict)
    for seed, result in results.items():
        for probe, findings in result.findings.items():
            probes[probe][str(seed)] = findings["numbers"]
    return {
        "parameters": row.get("parameters", plan.variants[0].parameters),
        "matched": plan.matched,
        "chosen": status.chosen and status.chosen.tuned,
        "trials": status.trials,
        "figure": group.metric if group else None,
        "values": {seed: result.record[group.metric] for seed, result in results.items()},
        "difference": difference,
        "costs": group.costs() if group else None,
        "probes": probes,
        "runs": {seed: f"runs/{result.folder.name}" for seed, result in results.items()},
        "failures": map_texts(status.failures, study.without_folders),
    }


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
