"""Turns the options that name a table's columns into stimuli. A wide sheet is made long on the way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from nextword.data.columns import Role
from nextword.data.stimuli import Columns, Stimuli, listed
from nextword.errors import require
from nextword_plugins.texts import unique_names

Wide = Literal["conditions", "regions"]
Rows = Iterable[tuple[int, Sequence[object]]]  # each with its line


@dataclass
class Layout:
    """Which columns hold what. `prefix` begins the options' names in messages."""

    prefix: str
    column: Columns = None
    group: Columns = None
    order: Columns = None
    context: str | None = None
    wide: Wide | None = None
    accept: Columns = None

    def __post_init__(self) -> None:
        prefix = self.prefix
        require(self.wide in (None, "conditions", "regions"), f"{prefix}wide is conditions or regions.")
        require(self.wide or not isinstance(self.column, list | tuple), self.several_columns)
        if self.wide:
            require(len(listed(self.column)) > 1, f"{prefix}wide needs several names in {prefix}column, as in a,b.")
        conflicts = {
            "context": self.context and (self.group or self.order or self.wide == "regions"),
            "group": self.wide == "conditions" and self.group,
            "order": self.wide and self.order,
        }
        for option, conflicting in conflicts.items():
            require(not conflicting, f"Leave out {prefix}{option}: the other options say how the rows make texts.")
        require(self.column or not self.context, f"{prefix}context needs {prefix}column, for the targets.")

    @property
    def several_columns(self) -> str:
        """The advice for several names without `wide`."""
        return f"For several columns, say what they are with {self.prefix}wide conditions or {self.prefix}wide regions."

    def roles(self) -> list[Role]:
        column = None if self.column is None else str(self.column)
        text, *roles = Stimuli.roles(column, self.group, self.order, self.prefix)
        texts = [text]
        if self.wide:
            names = listed(self.column)
            texts = [Role(f"text {count}", text.option, name, spelt=True) for count, name in enumerate(names, 1)]
        if self.context:
            roles.append(Role("context", f"{self.prefix}context", self.context, spelt=True))
        return texts + roles

    def stimuli(self, where: str, header: list[str], rows: Rows, places: dict[str, int]) -> Stimuli:
        """Return the stimuli of a table in which the `roles` have these `places`.

        The cells of a wide sheet each get a row, with `row`, `condition` or `region`, and `text` as further columns.
        """
        if not self.wide:
            return Stimuli(where, header, rows, places, self.prefix, accept=self.accept)
        texts = [places[f"text {count}"] for count in range(1, len(listed(self.column)) + 1)]
        added = ["row", "condition", "text"] if self.wide == "conditions" else ["row", "region", "region_name", "text"]

        def long_rows() -> Iterator[tuple[int, Sequence[object]]]:
            for row, (line, cells) in enumerate(rows, 1):
                for region, place in enumerate(texts, 1):
                    labels = [header[place]] if self.wide == "conditions" else [region, header[place]]
                    yield line, [*cells, row, *labels, "" if cells[place] is None else cells[place]]

        names = unique_names(header, added) + added
        places = places | {"text": len(names) - 1}
        if self.wide == "regions":
            places["order"] = len(header) + 1
            if not self.group:
                places["group"] = len(header)
        return Stimuli(where, names, long_rows(), places, self.prefix, accept=self.accept)
