"""Write the surprisal of each word of a text, or of each row of a table, as TSV."""

import math
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from itertools import chain, islice
from typing import IO

from jsonargparse import Namespace

from nextword.config.options import options_of
from nextword.config.parser import Parser
from nextword.data.columns import Role
from nextword.data.formats import TableFormat, find
from nextword.data.records import Table, is_table, is_workbook
from nextword.data.stimuli import Stimuli
from nextword.data.text import read_lines
from nextword.errors import UserError, require
from nextword.files import require_no_input
from nextword.language_model import LanguageModel, MaskedModel, Masking
from nextword.runs.model import ModelLoader, model_loaders
from nextword.surprisal.measures import Scoring
from nextword.tables import row_writer
from nextword_plugins.commands.loading import model_parser, parse_apart, split_off_models
from nextword_plugins.commands.score.layouts import Layout, Wide
from nextword_plugins.commands.score.replies import ReplyTable
from nextword_plugins.commands.score.table import ScoreTable
from nextword_plugins.sheets import require_workbook

ANY_PROMPT = "Hello."  # stands in until a row's own prompt is read


def _parser() -> Parser:
    parser = model_parser("score", __doc__, required=False)
    add = parser.add_argument
    add("--models", type=str | None, metavar="A B ...", help="Several checkpoints, for one long table.")
    add("--input", type=str, default="-", help="A table, or a text with a sentence on each line. By default stdin.")
    add("--column", type=str | None, help="Score this column of a table, by name or from 1, and keep the others.")
    add("--group", type=str | None, help="Rows that agree in these columns, as in item,condition, are one text.")
    add("--order", type=str | None, help="The column that numbers a text's rows. By default the table's order.")
    add("--context", type=str | None, help="A column that is read before --column, or around a blank, and not charged.")
    add("--wide", type=Wide | None, help="What the columns are, where --column names several, as in a,b.")
    add("--sheet", type=str | None, help="The sheet of an Excel workbook that has several, by name or from 1.")
    add("--accept", type=str | None, help="What looks like a slip in the table and is meant, as in NA,alone.")
    add("--encoding", type=str | None, help="The input's encoding, if not UTF-8 or UTF-16.")
    parser.add_class_arguments(Scoring, skip={"base", "measures"}, as_group=False)
    add("--prompt_column", type=str | None, help="With --chat, the column that has each row's prompt.")
    add("--measures", type=str | None, help="More columns, of probability,rank,entropy_reduction,top.")
    add("--masking", type=Masking | None, help="A masked model hides a token with the rest of its word, or alone.")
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
    models, arguments = split_off_models(arguments)
    options, overrides = parse_apart(_parser(), arguments)
    require(bool(models) != bool(options.ckpt_path), "Give either --ckpt_path, or --models with one or more.")
    base = options.base
    require(base == "e" or base.replace(".", "", 1).isdecimal(), f"--base must be a number or e, not {base}.")
    options.base = math.e if base == "e" else float(base)
    if options.prompt_column:
        _check_prompt_column(options)
        options.prompt = ANY_PROMPT
    scoring = Scoring(**{field.name: options[field.name] for field in fields(Scoring)})
    _refuse_unused(options, scoring, {option.name for option in options_of(arguments)})
    loaders = model_loaders(models or [options.ckpt_path], [*map(str, overrides)], options.device)
    masks_twice = options.masking and any(option.name == "model.masking" for option in overrides)
    require(not masks_twice, "Give either --masking or --model.masking.")
    masked = _with_masking(loaders, options.masking)

    names_columns = bool(options.column or options.group or options.order or options.prompt_column)
    is_in_format = is_table(options.input) or is_workbook(options.input) or find(TableFormat, options.input)
    tabular = bool(names_columns or is_in_format)
    layout = Layout("--", options.column, options.group, options.order, options.context, options.wide, options.accept)
    stimuli = _read_table(options, layout) if tabular else _read_text(options)
    plot = None
    if options.plot:
        from nextword_plugins.commands.score.plot import Plot  # matplotlib is slow to import

        plot = Plot(options.plot, stimuli, options.condition, options.region, models)
        require_no_input(plot.path, "--plot", [options.input, options.ckpt_path, *models])
    table_class = ReplyTable if options.prompt_column else ScoreTable
    table = table_class(stimuli, scoring, loaders, bool(models), options.totals, options.blank_lines, tabular)

    def arrange(model: str, input_cells: Sequence[object], score_cells: Sequence[object]) -> list[object]:
        cells = [*input_cells, *score_cells] if table.row_for_row else [*score_cells, *input_cells]
        return [model, *cells] if models else cells

    scored = table.rows(plot.add) if plot else table.rows()
    first = list(islice(scored, 1))  # so that a mistake is reported before the header is written
    write_row = row_writer(out, "\t", options.raw)
    write_row(arrange("model", table.names, table.own))
    for model, piece, figures in chain(first, scored):
        input_cells = [piece.cells[column] for column in table.kept]
        score_cells = [as_cell(name, figures.get(name)) for name in table.own]
        write_row(arrange(model, input_cells, score_cells))
    if plot:
        unit = {"2": "bits", "e": "nats"}.get(base, f"base {base}")
        measure = "surprisal or pseudo-surprisal" if 0 < len(masked) < len(loaders) else "pseudo-surprisal"
        plot.write(f"{measure if masked else 'surprisal'} ({unit})")


def _with_masking(loaders: dict[str, ModelLoader], masking: Masking | None) -> list[str]:
    """Make the loaders set the masking of each masked model. The list that is returned receives those models' names."""
    masked: list[str] = []

    def load(name: str, load_model: ModelLoader) -> tuple[LanguageModel, int]:
        task, segment = load_model()
        if isinstance(task, MaskedModel):
            masked.append(name)
            task.masking = masking or task.masking
        is_last = name == list(loaders)[-1]
        require(masked or not (masking and is_last), "--masking is for masked models such as BERT. Leave it out.")
        return task, segment

    loaders |= {name: partial(load, name, load_model) for name, load_model in loaders.items()}
    return masked


def _refuse_unused(options: Namespace, scoring: Scoring, typed: set[str]) -> None:
    """Refuse the options that ask for something which the output would not have."""
    require("top" not in typed or "top" in scoring.extras, "--top needs --measures top.")
    require_workbook(options.sheet, "--sheet", [options.input])
    if "boundary" in typed and scoring.boundary:
        require(scoring.unit != "token", "Leave out --boundary: --unit token is never corrected for word boundaries.")
    is_grouped = options.group or options.order or options.wide == "regions"
    if "eos" in typed and scoring.eos:
        require(not (is_grouped or options.context), "Leave out --eos: no end is scored for a group or a target.")
    require(not (options.plot and options.context), "Leave out --plot: targets in their contexts make no figure.")
    draws_regions = options.plot and is_grouped
    for name in "condition", "region":
        require(draws_regions or not options[name], f"--{name} needs --plot and --group.")


def _check_prompt_column(options: Namespace) -> None:
    require(options.chat, "--prompt_column needs --chat true.")
    require(options.column, "--prompt_column needs --column, for the replies.")
    for name in "prompt", "group", "order", "context", "wide":
        require(options[name] is None, f"Leave out --{name}: with --prompt_column, each row is a prompt and its reply.")


def _read_table(options: Namespace, layout: Layout) -> Stimuli:
    roles = layout.roles()
    if options.prompt_column:
        roles.append(Role("prompt", "--prompt_column", options.prompt_column))
    try:
        table = Table(options.input, roles, options.encoding, sheet=options.sheet)
    except UserError as error:
        names_several = "," in (options.column or "") and not options.wide
        raise UserError(f"{error} {layout.several_columns}" if names_several else error) from None
    require(table.header, f"{options.input} is empty.")
    rows = (row for row in table.rows() if row[1])
    return layout.stimuli(f"{options.input}, line", table.header, rows, table.places)


def _read_text(options: Namespace) -> Stimuli:
    """Read a plain text as a table of one column."""
    lines = read_lines(options.input, options.encoding, "--encoding")
    rows = enumerate(([line] for line in lines), 1)
    return Stimuli(f"{options.input}, line", ["text"], rows, {"text": 0}, "--", trim=False)


def as_cell(name: str, value: object) -> object:
    """Return a figure as the table has it."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if name == "probability" else round(value, 6) + 0.0  # which turns -0.0 into 0.0
    return int(value) if isinstance(value, bool) else value
