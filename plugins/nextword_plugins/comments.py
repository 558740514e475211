"""Removes the `#` comments from a table in a plain text file, for the readers that allow them."""

from collections.abc import Callable, Sequence
from statistics import mode

from nextword.data.columns import LOOK_AHEAD, Role, number, trimmed
from nextword.data.records import Lines


def without_comments(lines: Lines, is_comment: Callable[[str], object], roles: Sequence[Role]) -> Lines:
    """Drop the comments, except one above the data that names their columns. It becomes the header.

    Such a comment has a cell for each column. It names two roles, or has three cells or more, none of them a number,
    with the data's own delimiter between them.
    """

    def split(line: str) -> tuple[str, list[str]]:
        delimiter = next((mark for mark in "\t;," if mark in line), " ")
        return delimiter, trimmed(line.split(delimiter.strip(" ") or None))

    def names_two_roles(cells: list[str]) -> bool:
        return sum(bool(role.named(cells)) for role in roles) > 1

    kept = [line for line in lines if not is_comment(line[1])]
    rows = [(line_number, *split(line)) for line_number, line in kept[:LOOK_AHEAD] if line.strip()]
    if not rows:
        return kept
    width = mode(len(cells) for _, _, cells in reversed(rows))
    start, delimiter, first = next(row for row in rows if len(row[2]) == width)  # below any titles
    for line_number, line in reversed(lines[: start - 1]):
        comment_delimiter, names = split(line.lstrip("# "))
        like_a_row = comment_delimiter == delimiter != " " and width > 2 and set(map(number, names)) == {None}
        if len(names) == width and (like_a_row or names_two_roles(names)) and not names_two_roles(first):
            return [(line_number, delimiter.join(names)), *(line for line in kept if line[0] > line_number)]
    return kept
