"""Write the surprisal of each word of a text, as TSV."""

import math
import re
from collections.abc import Iterable
from itertools import chain, islice, tee
from typing import IO

from nextword.cli.loading import model_parser, parse_and_load
from nextword.data.columns import Role
from nextword.data.records import Table, is_table
from nextword.data.text import read_lines
from nextword.errors import require
from nextword.scoring import Row, Scorer
from nextword.tables import row_writer

TOTALS = ("line", "text", "words", "surprisal", "unknown")


def run(command: str, arguments: list[str], out: IO[str]) -> None:
    parser = model_parser(command, __doc__)
    add = parser.add_argument
    add("--input", type=str, default="-", help="A text file with one sentence on each line. By default standard input.")
    add("--column", type=str | None, help="Score this column of a table, by name or from 1, and keep the others.")
    add(
        "--encoding",
        "--data.encoding",
        type=str | None,
        help="The input's encoding, where that is not UTF-8 or UTF-16.",
    )
    add("--base", type=str, default="2", help="The base of the logarithm: 2 for bits, e for nats, or 10.")
    add("--totals", type=bool, default=False, help="Give one row for each line, not for each word.")
    add("--carry", type=bool, default=False, help="Let the context run on from line to line.")
    add("--blank_lines", type=bool, default=False, help="Score a blank line as <eos>, as WikiText counts it.")
    add("--raw", type=bool, default=False, help="Do not guard words such as =SUM(A1) against spreadsheets.")
    model, options = parse_and_load(parser, arguments)
    path, column, base = options["input"], options["column"], options["base"]
    require(base == "e" or base.replace(".", "", 1).isdecimal(), f"--base is a number or e, not {base}.")
    scorer = Scorer(model.language_model, model.segment, options["carry"], math.e if base == "e" else float(base))

    own = TOTALS if options["totals"] else Row._fields
    records: Iterable[list[str]]
    if column or is_table(path):
        table = Table(path, [Role("text", "--column", column, "text, sentence" if column else "")], options["encoding"])
        require(table.header, f"{path} is empty.")
        header, index = table.header, table.places["text"]
        records = ([_text(cell) for cell in cells] for _, cells in table.rows() if cells)
    else:
        header, records, index = (
            ["text"],
            _peeked([line] for line in read_lines(path, options["encoding"], "--encoding")),
            0,
        )

    def others(cells: list[str]) -> list[str]:
        return cells[:index] + cells[index + 1 :]

    write = row_writer(out, "\t", options["raw"])
    write([*own, *(f"input_{name}" if name in own else name for name in others(header))])
    ahead, behind = tee(records)
    scored = scorer((record[index] for record in ahead), options["blank_lines"])
    for number, (record, rows) in enumerate(zip(behind, scored, strict=True), 1):
        if not rows and column:  # an empty cell has no figure, and its row is still the user's
            write([number, *[""] * (len(own) - 1), *others(record)])
        elif rows and options["totals"]:
            total, unknown = sum(row.surprisal for row in rows), sum(row.unknown for row in rows)
            write([number, record[index], len(rows) - 1, round(total, 6), unknown, *others(record)])
        else:
            for row in rows:
                write([*row[:4], round(row.surprisal, 6), round(row.entropy, 6), int(row.unknown), *others(record)])


def _text(value: object) -> str:
    """As a CSV file would give it."""
    return "" if value is None else re.sub(r"\r\n?", "\n", str(value)).strip()


def _peeked(records: Iterable[list[str]]) -> Iterable[list[str]]:
    """Open the input now, so that a missing file is reported before any header is written."""
    records = iter(records)
    return chain(list(islice(records, 1)), records)
