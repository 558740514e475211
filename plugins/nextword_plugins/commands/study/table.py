"""A study's main table as a paper has it: few columns, the best in bold, and the constants in a caption."""

from collections.abc import Mapping, Sequence

from nextword.errors import require, suggest
from nextword.tables import Bold
from nextword.types import Record
from nextword_plugins.commands.compare import summary
from nextword_plugins.commands.compare.comparison import Group
from nextword_plugins.commands.study.design import Design

DIFFERENCE = "difference [95%]"
COLUMNS = ("settings", "seeds", "non-embedding", "trained on", "FLOPs", "training", "tokens", "examples", "unknown")
FIGURES = ("perplexity", "bits/byte", "perplexity/word", "interval covers")
CONSTANTS = {  # how the caption words a column that is the same in all rows
    "trained on": "{} training tokens",
    "tokens": "{} test tokens",
    "examples": "{} test examples",
}
Cells = dict[str, str]


def require_columns(design: Design, settings: Sequence[str], is_language_model: bool) -> None:
    """Refuse a column that the table will not have. A probe's numbers and a task's figures show only in the results."""
    probes = {name for arm in design.arms for name in arm.probes}
    known = [*COLUMNS, *FIGURES]
    for name in design.columns if is_language_model else []:
        require(
            name in known or name in settings or name.partition("/")[0] in probes,
            f"There is no column {name}.{suggest(name, [*known, *settings])} A column is one of {', '.join(known)}; a "
            "setting, such as model.width; or a probe's number, such as Geometry/mean_cosine.",
        )


def cells_of(row: Record, group: Group, tuned: str, settings: Record, metric: str) -> Cells:
    """Return all that the table could show of an arm, by the titles of the columns."""
    cells = summary.formatted(row, metric)
    cells = {"arm": cells.pop("run"), "settings": tuned} | cells
    for probe in summary.probe_names([group]):
        (numbers,) = summary.probe_rows([group], probe)
        cells |= {f"{probe}/{name}": numbers[name.replace("_", " ")] for name in summary.probe_numbers(group, probe)}
    return {name: str(value) for name, value in settings.items() if name not in cells} | cells


def main_table(
    cells: Mapping[str, Cells], groups: Mapping[str, Group], metric: str, design: Design
) -> tuple[list[Cells], str]:
    """Return the table and its caption. `metric` is the figure in which the baseline's kind of arms compare."""
    baseline = next(iter(groups.values()))
    metrics = dict.fromkeys(metric if group.metric == baseline.metric else group.metric for group in groups.values())
    figures = [name.replace("_per_", "/") for name in metrics]
    titles = dict.fromkeys(["arm", "parameters", *figures, DIFFERENCE, *design.columns])
    uneven_seeds = len({own["seeds"] for own in cells.values()}) > 1
    titles |= dict.fromkeys(["seeds"] if uneven_seeds else [])
    shown = [title for title in titles if title in design.columns or any(own.get(title) for own in cells.values())]
    table = {name: {title: own.get(title, "") for title in shown} for name, own in cells.items()}

    for name in _best_arms(groups, metric, design):
        table[name][figures[0]] = Bold(table[name][figures[0]])
    return list(table.values()), _caption(cells, figures[0], design, shown)


def _best_arms(groups: Mapping[str, Group], metric: str, design: Design) -> list[str]:
    """Return the best arm at each value of the axis, among those that were tested as its first was."""
    best = []
    for peers in {str(arm.axis_value): design.peers(arm) for arm in design.arms}.values():
        tested = [arm.name for arm in peers.values() if arm.name in groups]
        means = {}
        for name in tested:
            group = groups[name]
            is_comparable = group.protocol["text"] == groups[tested[0]].protocol["text"] and metric in group.record
            if is_comparable and (metric != "bits_per_byte" or group.is_charged):
                mean, _ = summary.mean_and_spread(group.values(metric))
                means[name] = -mean if group.headline else mean  # of a headline, more is better
        best += [name for name, mean in means.items() if len(means) > 1 and mean == min(means.values())]
    return best


def _caption(cells: Mapping[str, Cells], figure: str, design: Design, shown: Sequence[str]) -> str:
    def constant(title: str) -> str | None:
        values = {own[title] for own in cells.values() if own.get(title)}
        return values.pop() if len(values) == 1 else None

    seeds = constant("seeds")
    over = "with one seed" if seeds == "1" else f"as the mean ± the standard deviation over {seeds or 'the'} seeds"
    sentences = [f"Test {figure.replace('_', ' ')}, {over}."]
    constants = [wording.format(constant(title)) for title, wording in CONSTANTS.items() if constant(title)]
    if constants and len(cells) > 1:
        everywhere = all(own.get("trained on") for own in cells.values())
        sentences.append(f"Each arm has {' and '.join(constants if everywhere else constants[-1:])}.")
    if matched := dict.fromkeys(name for arm in design.arms for name in ("parameters", "flops") if name in arm.match):
        sentences.append(f"The arms are matched in {' and '.join(matched).replace('flops', 'FLOPs')}.")
    if tuned := dict.fromkeys(name.rpartition(".")[2] for arm in design.arms for name in arm.tune):
        sentences.append(f"Tuned on validation: {', '.join(tuned)}.")
    if DIFFERENCE in shown:
        first = design.arms[0].name_in_file
        against = {
            arm.name_in_file: arm.against for arm in design.arms if arm.against not in (None, first, arm.name_in_file)
        }
        exceptions = "".join(f"; for {name}, from {other}" for name, other in against.items())
        point = f" at the same {design.axis}" if design.axis else ""
        sentences.append(f"Differences are from {first}{point}{exceptions}.")
        covers = dict.fromkeys(own["interval covers"] for own in cells.values() if own["interval covers"])
        sentences.append(f"Their 95% intervals cover {', or '.join(covers)}.")
    if len({arm.name_in_file for arm in design.arms}) > 1:
        sentences.append(f"The best at each value of {design.axis} is bold." if design.axis else "The best is bold.")
    return " ".join(sentences)
