"""Writes a probe's findings in the forms that a paper needs, beside those that every run keeps."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO

from nextword import Findings, tables
from nextword.files import replacing
from nextword.runs.findings import file_name
from nextword.types import Record
from nextword_plugins.latex import write_latex


def _write_tsv(rows: tables.Rows, out: IO[str]) -> None:
    write_row = tables.row_writer(out, "\t")
    write_row(rows[0].keys())
    for row in rows:
        write_row(row.values())


WRITERS: dict[str, Callable[[tables.Rows, IO[str]], None]] = {
    "md": tables.markdown,
    "tex": write_latex,
    "tsv": _write_tsv,
}


def remove_earlier(folder: Path, earlier: Record) -> None:
    """Remove the tables and figures of the findings that are about to be replaced, which the new ones may lack."""
    kinds = {"tables": [*WRITERS], "charts": ["pdf", "svg", "png"], "figures": ["pdf", "svg", "png"]}
    for part, suffixes in kinds.items():
        for title in earlier.get(part, {}):
            for suffix in suffixes:
                (folder / f"{file_name(title)}.{suffix}").unlink(missing_ok=True)


def write(folder: Path, findings: Findings) -> None:
    """Write each table as Markdown, LaTeX and TSV, each picture as PDF, and the methods paragraph."""
    from nextword import plots

    texts = {"methods.md": f"{tables.escaped(findings.methods)}\n"} if findings.methods else {}
    for title, rows in findings.tables.items():
        for suffix, write_table in WRITERS.items():
            if rows and not (suffix == "tsv" and title in findings.sheets):
                text = io.StringIO()
                write_table(rows, text)
                texts[f"{file_name(title)}.{suffix}"] = text.getvalue()
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    with plots.style():
        figures = {title: plots.draw(chart) for title, chart in findings.charts.items()} | findings.figures
        contents |= {f"{file_name(title)}.pdf": plots.render(figure, "pdf", 300) for title, figure in figures.items()}
    for name, content in contents.items():
        with replacing(folder / name) as file:
            file.write(content)
