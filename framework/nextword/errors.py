"""How nextword tells users what went wrong."""

import difflib
import re
from collections.abc import Iterable
from importlib.util import find_spec


class UserError(ValueError):
    """A mistake that the user can correct. The command line prints it without a traceback."""


class Diverged(UserError):
    """The loss or the weights are no longer finite, and the same settings would diverge again."""


def require(condition: object, message: str) -> None:
    """Raise a `UserError` with this message unless the condition is true."""
    if not condition:
        raise UserError(message)


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or value > 0, f"{name} must be greater than 0, not {value}.")


def require_not_negative(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or value >= 0, f"{name} must not be negative, and is {value}.")


def require_fraction(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or 0 <= value < 1, f"{name} must be at least 0 and below 1, not {value}.")


def require_package(module: str, extra: str) -> None:
    """Tell the user which extra to install if an optional package is missing."""
    require(find_spec(module), f"This needs {module}, which is not installed: pip install 'nextword[{extra}]'")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether Python or torch failed to allocate memory."""
    match = re.search(r"out of memory|allocate memory|bad_alloc|size calculation overflow", str(error))
    return isinstance(error, MemoryError) or bool(match and isinstance(error, RuntimeError))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the nearest known name, or nothing."""
    spellings = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""


def one_line(error: Exception) -> str:
    """Return an error's message with its line breaks and indentation collapsed."""
    return " ".join(str(error).split())


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot send commands to a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
