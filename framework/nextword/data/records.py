"""The one reader of users' tables: CSV, TSV and the plugins' `formats`. columns.py has the rule that it follows."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, dropwhile, islice, zip_longest
from pathlib import Path
from statistics import mode

from nextword.data.columns import LOOK_AHEAD, Choice, Role, Row, find_header, key, may_be_names, trimmed
from nextword.data.formats import Numbered, RecordFormat, SheetFormat, TableFormat, find, suffix
from nextword.data.text import read_lines
from nextword.diagnostics import inform
from nextword.errors import UserError

JSON_LINES = {".jsonl", ".ndjson", ".json"}
SAMPLE = 200  # lines that settle a table's delimiter and width
NO_DELIMITER = "\x1f"  # for a CSV of one column
R_TABLE = re.compile(
    r"""\s* "[^"\t]*"                                      # write.table begins with a quoted name
    ( ([ \t,;]"[^"\t]*")+ \s*\n ([-\w.]+[ \t,;])* "         # further names, and a row with a quoted cell
    | \s*\n ("\d+"[ \t,;] | "[^"]*"[ \t]") )                # or a row that begins with its row name
    """,
    re.VERBOSE,
)
R_QUOTE = re.compile(r'\\"(?!\t|$)')  # how write.table spells a quotation mark

Lines = list[tuple[int, str]]  # each with its number
# A format's fixed positions. Given the cells of each column, it returns each column's role, or "" for none.
Layout = Callable[[Sequence[Sequence[str]]], list[str]]


def is_table(path: Path | str) -> bool:
    return suffix(path) in (".csv", ".tsv") or bool(find(RecordFormat, path))


def is_workbook(path: Path | str) -> bool:
    """A `Table` reads a workbook that is named, but one in a folder is more likely to be a copy or notes."""
    return bool(find(SheetFormat, path))


def is_from_r(lines: Lines) -> bool:
    """Tell whether lines begin as those of R's write.table do."""
    return bool(R_TABLE.match("\n".join(line for _, line in lines[:LOOK_AHEAD])))


def numbered_lines(
    path: Path | str, encoding: str | None, option: str = "--data.encoding", limit: int | None = None
) -> Lines:
    """Return a file's lines with their numbers, or none if `Table` does not read that format by lines."""
    if find(RecordFormat, path) or find(TableFormat, path) or is_workbook(path):
        return []
    return list(enumerate(islice(read_lines(path, encoding, option), limit), 1))


def has_tabs(path: Path, encoding: str | None = None, option: str = "--data.encoding") -> bool:
    """Tell whether a file is a table in spite of its name."""
    lines = numbered_lines(path, encoding, option, LOOK_AHEAD)
    tabbed = ["\t" in line.strip() for _, line in lines if line.strip()]
    return 2 * sum(tabbed) >= len(tabbed) > 0 or is_from_r(lines)


class Table:
    """A user's table, with a column for each role. If a role has no column, the error names its option.

    Iterating gives each row's line number and its cell for each role. A table can be read only once.
    """

    def __init__(
        self,
        path: Path | str,
        roles: Sequence[Role],
        encoding: str | None = None,
        layout: Layout | None = None,
        lines: Iterable[tuple[int, str]] | None = None,
        spaces: bool = False,
        sheet: Choice = None,
    ) -> None:
        """
        Args:
            layout: Gives the roles' positions in a file without a header, which is then read whole, not streamed.
            lines: The numbered lines of a delimited file, if the caller has read them or left some out.
            spaces: The cells are words, and any white space may stand between them.
            sheet: A workbook's sheet, by name or from 1.
        """
        self.path = path
        self.roles = roles
        self.headed = True
        self.header: list[str] = []  # numbers from 1, if the file has none
        self.places: dict[str, int] = {}  # the index of each role's column
        self._spaces = spaces
        self._rows: Iterable[Row] = []
        self._converted: set[tuple[int, int]] = set()
        prefix = re.sub(r"[^-.]+$", "", roles[0].option) or "--data."  # --probe.column goes with --probe.encoding
        option = prefix + "encoding"
        self._read_records = partial(read_objects, path, encoding, option)
        if own_format := find(TableFormat, path):
            self.header, self._rows = own_format.table(Path(path), roles, encoding, option, sheet)
            self._place_roles()
            self._check_places(1, self.header)
            self._log("")
            return
        if find(RecordFormat, path):
            self._open_records(self._read_records())
            return
        if workbook := find(SheetFormat, path):
            lines = workbook.lines(Path(path), sheet, prefix + "sheet", self._converted)
        elif lines is None:
            lines = enumerate(read_lines(path, encoding, option), 1)
        self._open_delimited(dropwhile(lambda line: not line[1].strip(), lines), layout)

    def _open_records(self, records: Iterator[Numbered]) -> None:
        sample = list(islice(records, LOOK_AHEAD))
        self.header = list(dict.fromkeys(name for _, record in sample for name in record))
        if sample:
            self._place_roles()
            self._check_places(sample[0][0], self.header)
            self._log("")

    def _open_delimited(self, lines: Iterator[tuple[int, str]], layout: Layout | None) -> None:
        csv.field_size_limit(1 << 30)
        head = list(islice(lines, SAMPLE))
        self._from_r = is_from_r(head)
        delimiter = self._find_delimiter(head)
        preview = self._preview(head, delimiter)
        rows = list(preview.values())
        index = find_header(rows, self.roles)
        if index is not None:
            start = list(preview)[index]
            self.header = rows[index]
            if self._has_row_names(rows[index + 1 :], delimiter):
                self.header.insert(0, "")
            elif delimiter not in dict(head)[start] and suffix(self.path) == ".csv":
                delimiter = NO_DELIMITER
            self._rows = self._split(chain((line for line in head if line[0] > start), lines), delimiter)
            self._place_roles()
            self._check_places(start, self.header)
            self._log(f"; the header is line {start}")
        elif rows:
            self.headed = False
            self.header = [str(place + 1) for place in range(_usual_width(rows))]
            self._open_without_header(self._split(chain(head, lines), delimiter), layout)

    def _open_without_header(self, body: Iterator[Row], layout: Layout | None) -> None:
        ahead = list(islice(body, None if layout else SAMPLE))
        self._rows = chain(ahead, body)
        rows = {line: trimmed(cells) for line, cells in ahead if trimmed(cells)}
        line = min(rows)
        first, *below = rows.values()
        self._place_roles()
        if layout:
            self._place_by_layout(layout, list(zip_longest(*rows.values(), fillvalue=""))[: len(self.header)])
        self._check_places(line, max([first, *below[:LOOK_AHEAD]], key=len))  # a title would not show the columns
        roles = {self.places[role.name]: role for role in self.roles if role.name in self.places}
        if may_be_names(first, below, roles):
            raise UserError(
                f"{self.path}, line {line} does not fit the rows below it, and may be a header: {_listed(first)}. "
                f"If it is, give the columns' names to {_options(self.roles)}. If it is not, put a header above it."
            )
        self._log(f"; no header, and the data begin in line {line}: {_listed(first, ' | ')}".removesuffix("."))

    # Which column plays which role

    def _place_roles(self) -> None:
        """Place the roles that an option or a name settles, the options first."""
        for role in sorted(self.roles, key=lambda role: role.chosen is None):
            taken = self.places.values() if role.chosen is None else ()
            matches = [index for index in role.named(self.header) if index not in taken]
            place = role.place(len(self.header))
            if place is not None:  # a column that is named "2" comes before the second column
                matches = [self.header.index(role.chosen) if role.chosen in self.header else place]
            if len(matches) == 1:
                self.places[role.name] = matches[0]

    def _place_by_layout(self, layout: Layout, columns: Sequence[Sequence[str]]) -> None:
        """Give the free columns to the layout's other roles in order. A spare first column may number the rows."""
        has_spare_column = len(columns) > sum(not role.optional for role in self.roles)
        start = int(has_spare_column and _are_row_numbers(columns[0]) and 0 not in self.places.values())
        names = [name for name in layout(columns[start:]) if name not in self.places]
        free = [place for place in range(start, len(columns)) if place not in self.places.values()]
        if len(names) == len(free):
            for role in self.roles:
                if role.name in names and role.chosen is None:
                    self.places[role.name] = free[names.index(role.name)]

    def _check_places(self, line: int, cells: list[str]) -> None:
        """Refuse a role with no column, or with the wrong one. The messages show the `cells` of this line."""
        # If one name is missing, no header was found and no role has a column. Blame the missing name.
        for role in sorted(self.roles, key=lambda role: bool(role.named(cells))):
            place = self.places.get(role.name)
            named = role.named(self.header)
            if place is None:
                if role.optional and not (role.chosen or named):
                    continue
                fault = f"has no column {role.chosen}" if role.chosen else f"does not say where to find {role.name}"
                if len(named) > 1:
                    fault = f"has several columns that could be {role.name}"
            elif list(self.places.values()).count(place) > 1:
                fault = f"would give {role.name} the same column as another role"
            elif role.chosen and named and place not in named and role.kind != "label" and len(self.roles) > 1:
                # A number that was stored for the training files must not overrule another file's header.
                fault = f"has {role.name} in another column than {role.chosen}"
            else:
                continue
            raise UserError(
                f"{self.path}, line {line} {fault}. Give {_options([role, *self.roles])} a column's name, or its "
                f"number from 1. The columns are: {_listed(cells)}."
            )

    def _log(self, remark: str) -> None:
        """Report the choice of columns, once for all the files that share it."""
        choices = [
            f"{name} = column {place + 1}" + (f" ({self.header[place]})" if self.headed else "")
            for name, place in self.places.items()
        ]
        summary = ", ".join(choices) + remark
        inform(f"{self.path}: {summary}.", key=summary)

    # Splitting lines into cells

    def _find_delimiter(self, head: Lines) -> str:
        """Choose the one that shows a header first. Without a header it is a tab, or in a .csv file the commonest."""

        def merit(delimiter: str) -> tuple[int, int]:
            rows = list(self._preview(head, delimiter).values())
            index = find_header(rows, self.roles)
            if index is None or len(rows[index]) == 1:
                index = SAMPLE
            may_lack_header = self._from_r or suffix(self.path) == ".csv"
            return -index, sum(delimiter in line for _, line in head) if may_lack_header else 0

        if is_workbook(self.path):
            return ","
        if self._from_r and any(re.match(r'"[^"]*" +\S', line) for _, line in head[:2]):
            return " "
        return max("\t;,", key=merit)

    def _preview(self, head: Lines, delimiter: str) -> dict[int, list[str]]:
        """Return the trimmed rows that are not blank, by line. Each line is split alone: a title may hold anything."""
        rows = (next(self._split(iter([line]), delimiter, strict=False)) for line in head)
        return {number: trimmed(cells) for number, cells in rows if trimmed(cells)}

    def _has_row_names(self, rows: list[list[str]], delimiter: str) -> bool:
        """Tell whether each row begins with a row name, for which R writes no name in the header."""
        if _usual_width(rows) != len(self.header) + 1:
            return False
        # Without R's quotes, the extra cell may also come from a bare comma, or from a last column that has no name.
        numbered = delimiter == "\t" and _are_row_numbers([row[0] for row in rows])
        names_the_numbers = key(self.header[0]) in ("", "id", "index", "item") and not max(rows, key=len)[1].isdecimal()
        return self._from_r or (numbered and not names_the_numbers)

    def _split(self, lines: Iterator[tuple[int, str]], delimiter: str, strict: bool = True) -> Iterator[Row]:
        """Yield every row, blank ones too. Unless `strict`, a quotation mark may be left open."""
        if self._from_r and delimiter in " \t":
            lines = ((number, R_QUOTE.sub('""', line)) for number, line in lines)
        elif delimiter == "\t":
            yield from self._tab_rows(lines)
        for number, line in lines:
            try:
                yield number, list(map(str.strip, _parse(chain([(number, line)], lines), delimiter, strict)))
            except csv.Error as error:
                hint = ' CSV spells one as "", not as \\". In R, use write.csv.' if '\\"' in line else ""
                raise UserError(f"{self.path}, line {number}: {error}. Is a quotation mark left open?{hint}") from None

    def _tab_rows(self, lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
        """Tab-separated text is seldom quoted, and may begin with a quotation mark of its own.

        So quotes count only where the row is valid CSV, and they join lines only if one of those has the wrong width.
        Among words in a plain text file, they count only around a doubled quotation mark, as `predict` writes one.
        """
        quotes = re.compile('".*"".*"' if self._spaces and not is_table(self.path) else '"')
        width = len(self.header)
        if self._spaces:
            lines = ((number, line if "\t" in line else "\t".join(line.split())) for number, line in lines)
        ahead = deque(islice(lines, LOOK_AHEAD))
        while ahead:
            number, line = ahead[0]
            cells = line.split("\t")
            used = 1
            with suppress(csv.Error):
                if quotes.search(line):
                    unquoted = _parse(ahead, "\t")
                    spanned = [text for _, text in islice(ahead, "".join(unquoted).count("\n") + 1)]
                    mends = any(text and text.count("\t") + 1 != width for text in spanned) and len(unquoted) == width
                    if mends or (len(spanned) == 1 and len(unquoted) == len(cells)):
                        cells = unquoted
                        used = len(spanned)
            yield number, [cell.strip() or cell for cell in cells]  # a space can be a token
            for _ in range(used):
                ahead.popleft()
            ahead.extend(islice(lines, used))

    # Reading

    def __iter__(self) -> Iterator[Row]:
        return (row for row in self.with_blanks() if row[1])

    def with_blanks(self) -> Iterator[Row]:
        """Also yield the blank rows, which have no cells. A role that the table lacks has empty cells."""
        places = [self.places.get(role.name) for role in self.roles]
        for line, cells in self.rows(whole=False):
            values = [None if place is None else cells[place] for place in places] if cells else []
            yield line, ["" if value is None else str(value) for value in values]

    def rows(self, whole: bool = True) -> Iterator[tuple[int, Sequence[object]]]:
        """Yield rows as wide as the header, or empty. Unless `whole`, records may fill only the roles' columns."""
        if find(RecordFormat, self.path):
            yield from self._record_rows(whole)
        width = len(self.header)
        spelt = [self.places.get(role.name) for role in self.roles if role.spelt]
        for line, cells in self._rows:
            for place in spelt:
                if place is not None and (line, place) in self._converted:
                    raise UserError(
                        f"{self.path}, line {line}: Excel has turned a cell into the value {cells[place]}, and its "
                        "spelling is lost. Format the column as Text, and type the cell again."
                    )
            filled = len(trimmed(cells))
            if not filled:
                yield line, []
            elif filled > width or (len(cells) < width and not self.headed):
                hint = " Put quotes around a cell that contains the delimiter." if filled > width else ""
                raise UserError(f"{self.path}, line {line}: {filled} cells, where rows have {width}.{hint}")
            elif not (self.headed and width > 1 and cells[:width] == self.header):  # joined files repeat the header
                yield line, (cells + [""] * width)[:width]

    def _record_rows(self, whole: bool) -> Iterator[tuple[int, Sequence[object]]]:
        roles = {self.header[self.places[role.name]]: role for role in self.roles if role.name in self.places}
        for line, record in self._read_records(None if whole else list(roles)):
            for name, role in roles.items():
                if name not in record and not role.optional:
                    raise UserError(f"{self.path}, line {line}: no column {name}. There are: {_listed(record)}.")
                if isinstance(record.get(name), list | dict | bytes):
                    raise UserError(f"{self.path}, record {line}: {name} is not text. Choose another {role.option}.")
            yield line, [_without_surrogates(record.get(name)) for name in self.header]


def _parse(lines: Iterable[tuple[int, str]], delimiter: str, strict: bool = True) -> list[str]:
    """Return the first row of CSV. Further lines are taken only while a quoted cell runs on."""
    reader = csv.reader((line + "\n" for _, line in lines), delimiter=delimiter, strict=strict, skipinitialspace=True)
    return next(reader)


def _usual_width(rows: list[list[str]]) -> int:
    """Return the commonest width above 1, or else 1."""
    return mode([len(cells) for cells in rows if len(cells) > 1] or [1])


def _are_row_numbers(cells: Sequence[str]) -> bool:
    return all(cell.removesuffix(".").isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def _options(roles: Sequence[Role]) -> str:
    """Name the first role's option, and those of the other roles that are needed."""
    return " and ".join(dict.fromkeys(role.option for role in roles if role is roles[0] or not role.optional))


def _listed(names: Iterable[str], separator: str = ", ") -> str:
    """Join names for a message, cutting them short if they are long or many."""
    return separator.join(name[:40] for name in islice(names, 50))


def read_objects(
    path: Path | str, encoding: str | None = None, option: str = "--data.encoding", fields: list[str] | None = None
) -> Iterator[Numbered]:
    """Yield the records of a file in a `RecordFormat`, with their line numbers. Any other is read as JSON Lines."""
    reader = find(RecordFormat, path) or find(RecordFormat, "any.jsonl")
    assert reader
    return reader.records(Path(path), encoding, option, fields)


def _without_surrogates(value: object) -> object:
    """JSON can spell half a surrogate pair, as when an emoji was cut in two. Replace it."""
    if not isinstance(value, str) or value.isascii():
        return value
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
