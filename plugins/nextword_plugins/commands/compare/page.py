"""Writes one HTML file that needs nothing else. It has no script, and every picture is inside it."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from nextword import plots, tables
from nextword.data.tokenizers import UNSPACED
from nextword.errors import printable
from nextword.files import replacing
from nextword.types import Record
from nextword_plugins.commands.compare import shading, summary
from nextword_plugins.commands.compare.charts import ALL_RUNS, Figures
from nextword_plugins.commands.compare.comparison import Group
from nextword_plugins.names import names_only

# A probe's table quotes text if it has one of these columns, and a figure if its title begins with one of them.
QUOTING = {"sentence", "source", "translation", "tree"}
CAPTION = "± is the standard deviation over seeds. A difference is from the first row."


def write(
    path: Path,
    groups: Sequence[Group],
    rows: tables.Rows,
    notes: list[str],
    figures: Figures,
    text: str | None,
    caption: str = CAPTION,
    settings: tables.Rows = (),
) -> None:
    """Fill in page.html. `text` is the file to shade by surprisal, or "" for the tested text. None quotes no text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": tables.cell, "numeric": tables.numeric}
    shaded = {} if groups[0].headline or text is None else shading.shade(groups, text)
    unspaced = []  # for each word, whether it is of a script without spaces, such as Chinese
    for lines in shaded.values():
        if isinstance(lines, list):
            unspaced += [bool(UNSPACED.search(word.text)) for line in lines for word in line]
    with plots.style():
        quotes = text is not None
        probes = {probe: _probe_section(groups, probe, charts, quotes) for probe, charts in figures.probes.items()}
        page = environment.get_template("page.html").render(
            rows=names_only(rows),
            settings=settings,
            caption=names_only(caption),
            names=[printable(group.name) for group in groups],
            notes=names_only(notes),
            by_length=summary.length_rows(groups),
            curves=_embed_all(figures.curves),
            probes=probes,
            shaded=shaded,
            unspaced=sum(unspaced) > len(unspaced) / 2,
        )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _embed_all(figures: dict[str, Figure]) -> dict[str, str]:
    return {name: _data_url(plots.render(figure, "svg")) for name, figure in figures.items()}


def _probe_section(groups: Sequence[Group], probe: str, charts: dict[str, dict[str, Figure]], quotes: bool) -> Record:
    def may_show(names: Iterable[str]) -> bool:
        return quotes or QUOTING.isdisjoint(names)

    pictures = {title: _embed_all(by_run) for title, by_run in charts.items()}
    details = {}
    for group in groups:
        # Free-form figures and tables cannot be averaged, so each group shows its first seed's.
        results = summary.probed_results([group], probe)
        if not results:
            continue
        result = results[0]
        findings = result.findings[probe]
        shown = {title: rows for title, rows in findings["tables"].items() if rows and may_show(rows[0])}
        details[result.name] = names_only({"tables": shown, "notes": findings["notes"]})
        for title, file in findings["figures"].items():
            path = result.folder / "probes" / probe / Path(file).name
            if path.suffix == ".svg" and path.is_file() and may_show(title.split()[:1]):
                pictures.setdefault(title, {})[result.name] = _data_url(path.read_bytes())
    return {
        "numbers": names_only(summary.probe_rows(groups, probe)),
        "caveats": summary.probe_caveats(groups, probe),
        "together": {title: by_run[ALL_RUNS] for title, by_run in pictures.items() if ALL_RUNS in by_run},
        "apart": {title: by_run for title, by_run in pictures.items() if ALL_RUNS not in by_run},
        "details": details,
    }
