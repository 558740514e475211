"""Write the surprisal of each word of a text, or of each row of a table, as TSV."""

import math
from dataclasses import fields
from itertools import chain, islice, takewhile
from typing import IO, Any

from nextword.cli.loading import model_parser, parse_apart
from nextword.config.options import options_of
from nextword.config.parser import Parser
from nextword.data.columns import Role
from nextword.data.records import is_table, is_workbook
from nextword.data.stimuli import Piece, Stimuli, listed
from nextword.data.text import read_lines
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.files import file_named
from nextword.runs.model import model_loaders
from nextword.surprisal.measures import Figures, Scoring
from nextword.surprisal.table import ScoreTable
from nextword.tables import row_writer


def _parser() -> Parser:
    parser = model_parser("score", __doc__, required=False)
    add = parser.add_argument
    add("--models", type=str | None, metavar="A B ...", help="Several checkpoints, for one long table.")
    add("--input", type=str, default="-", help="A table, or a text with a sentence on each line. By default stdin.")
    add("--column", type=str | None, help="Score this column of a table, by name or from 1, and keep the others.")
    add("--group", type=str | None, help="Rows that agree in these columns, as in item,condition, are one text.")
    add("--order", type=str | None, help="The column that numbers a text's rows. By default the table's order.")
    add("--sheet", type=str | None, help="The sheet of an Excel workbook. By default the first.")
    add("--encoding", type=str | None, help="The input's encoding, if not UTF-8 or UTF-16.")
    parser.add_class_arguments(Scoring, skip={"base", "measures"}, as_group=False)
    add("--measures", type=str | None, help="More columns, of probability,rank,entropy_reduction,top.")
    add("--base", type=str, default="2", help="The base of the logarithm: 2 for bits, e for nats, or 10.")
    add("--totals", type=bool, default=False, help="Give one row for each line, not for each word.")
    add("--blank_lines", type=bool, default=False, help="Score a blank line as <eos>, as WikiText counts it.")
    add("--raw", type=bool, default=False, help="Do not guard words such as =SUM(A1) against spreadsheets.")
    add("--plot", type=str | None, help="Also draw the surprisal, into this .pdf, .svg or .png file.")
    add("--condition", type=str | None, help="The plot's lines. By default the columns of --group beside the item.")
    add("--region", type=str | None, help="The plot's regions. By default a column so named, or --order.")
    return parser


def score(arguments: list[str], out: IO[str]) -> None:
    """Give the surprisal of each word of a text."""
    models, arguments = _without_models(arguments)
    options, overrides = parse_apart(_parser(), arguments)
    require(bool(models) != bool(options.ckpt_path), "Give either --ckpt_path, or --models with one or more.")
    base = options.base
    require(base == "e" or base.replace(".", "", 1).isdecimal(), f"--base is a number or e, not {base}.")
    options.base = math.e if base == "e" else float(base)
    scoring = Scoring(**{field.name: options[field.name] for field in fields(Scoring)})
    tabular = any(options[name] for name in ("column", "group", "order")) or is_table(options.input)
    tabular = tabular or is_workbook(options.input)
    _warn_unused(options, scoring, {option.name for option in options_of(arguments)})
    readers = model_loaders(models or [options.ckpt_path], [*map(str, overrides)], options.device)
    stimuli = _table(options) if tabular else _lines(options)
    plot = _plot(options, stimuli) if options.plot else None
    sheet = ScoreTable(stimuli, scoring, readers, bool(models), options.totals, options.blank_lines, tabular)

    def arranged(model: str, kept: list[str], own: list[Any]) -> list[Any]:
        return [model] * sheet.long + (kept + own if stimuli.grouped else own + kept)

    def cells(model: str, piece: Piece, figures: Figures) -> list[Any]:
        own = [_shown(name, figures.get(name)) for name in sheet.own]
        return arranged(model, [piece.cells[at] for at in sheet.kept], own)

    rows = (cells(*row) for row in (sheet.rows(plot.watch) if plot else sheet.rows()))
    first = [*islice(rows, 1)]  # so that a mistake is reported before any header is written
    write = row_writer(out, "\t", options.raw)
    for row in chain([arranged("model", sheet.names, sheet.own)], first, rows):
        write(row)
    if plot:
        plot.write(f"surprisal ({ {'2': 'bits', 'e': 'nats'}.get(base, f'base {base}') })")


def _without_models(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The values of --models, which alone takes several, and the other arguments."""
    for at, (flag, _, first) in enumerate(argument.partition("=") for argument in arguments):
        if flag == "--models":
            named = [*takewhile(lambda word: not word.startswith("--"), arguments[at + 1 :])]
            more, others = _without_models(arguments[:at] + arguments[at + 1 + len(named) :])
            return [*filter(None, [first, *named]), *more], others
    return [], arguments


def _warn_unused(options: Any, scoring: Scoring, given: set[str]) -> None:
    idle = {
        "top": "top" not in scoring.extras and "it goes with --measures top",
        "sheet": not is_workbook(options.input) and "the input is no workbook",
        "boundary": scoring.unit == "token" and "tokens are never corrected",
    }
    for name in "condition", "region":
        idle[name] = not (options.plot and (options.group or options.order)) and "it goes with --plot and --group"
    for name in sorted(given & idle.keys()):
        if idle[name]:
            warn(f"--{name} has no effect: {idle[name]}.")


def _table(options: Any) -> Stimuli:
    roles = Stimuli.roles(options.column, options.group, options.order, "--")
    return Stimuli.read(options.input, roles, "--", encoding=options.encoding, sheet=options.sheet)


def _lines(options: Any) -> Stimuli:
    lines = enumerate(read_lines(options.input, options.encoding, "--encoding"), 1)
    return Stimuli(
        f"{options.input}, line", ["text"], ((n, [line]) for n, line in lines), {"text": 0}, "--", trim=False
    )


def _plot(options: Any, stimuli: Stimuli) -> Any:
    from nextword_plugins.commands.score.plot import Plot  # matplotlib is slow to import

    def place(option: str, name: str) -> int:
        role = Role(name, option, name)
        found = [at for at in (role.place(len(stimuli.header)), *role.named(stimuli.header)) if at is not None]
        require(found, f"{option}: there is no column {name}, only {', '.join(stimuli.header)}.")
        return found[0]

    conditions = [place("--condition", name) for name in listed(options.condition) if stimuli.grouped]
    region = place("--region", options.region) if options.region and stimuli.grouped else None
    return Plot(file_named(options.plot, "--plot"), stimuli, conditions, region)


def _shown(name: str, value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.6g}") if name == "probability" else round(value, 6) + 0.0
    return int(value) if isinstance(value, bool) else value
