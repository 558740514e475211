"""One HTML file that needs nothing else. It has no script, and every picture is inside it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from nextword import plots, tables
from nextword.data.tokenizers import UNSPACED
from nextword.errors import printable
from nextword.files import replacing
from nextword_plugins.commands.compare import charts, shading, summary
from nextword_plugins.commands.compare.comparison import Group


def write(
    path: Path,
    groups: Sequence[Group],
    rows: list[dict[str, Any]],
    notes: list[str],
    drawn: charts.Drawn,
    text: Path | None,
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nextword_plugins.commands.compare", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": tables.cell, "numeric": tables.numeric}
    shaded = {} if groups[0].headline else shading.shade(groups, text)
    words = [w.text for lines in shaded.values() if isinstance(lines, list) for line in lines for w in line]
    with plots.style():
        page = environment.get_template("page.html").render(
            rows=rows,
            names=[printable(group.name) for group in groups],
            notes=notes,
            by_length=summary.length_rows(groups),
            curves={title: embedded(figure) for title, figure in drawn.curves.items()},
            probes={name: probe_section(groups, name, found) for name, found in drawn.probes.items()},
            shaded=shaded,
            unspaced=sum(bool(UNSPACED.search(word)) for word in words) > len(words) / 2,
        )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def embedded(picture: Figure | bytes) -> str:
    svg = picture if isinstance(picture, bytes) else plots.render(picture, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def probe_section(groups: Sequence[Group], name: str, drawn: dict[str, dict[str, Figure]]) -> dict[str, Any]:
    pictures = {title: {run: embedded(figure) for run, figure in figures.items()} for title, figures in drawn.items()}
    # Free-form figures and tables cannot be averaged, so each group shows its first seed's.
    firsts = [result for group in groups for result in [r for r in group if name in r.findings][:1]]
    for result in firsts:
        home = result.folder / "probes"
        for title, file in result.findings[name]["figures"].items():
            if (path := home / name / Path(file).name).suffix == ".svg" and path.is_file():
                pictures.setdefault(title, {})[result.name] = embedded(path.read_bytes())
    return {
        "numbers": summary.probe_rows(groups, name),
        "caveats": summary.probe_caveats(groups, name),
        "together": {title: found[""] for title, found in pictures.items() if "" in found},
        "apart": {title: found for title, found in pictures.items() if "" not in found},
        "details": {result.name: result.findings[name] for result in firsts},
    }
