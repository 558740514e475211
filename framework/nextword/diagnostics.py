"""Warnings and notices. Each is logged once in a job, to the logger "nextword"."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nextword.errors import printable

log = logging.getLogger("nextword")

# Outside any job, the default set makes the whole process one job.
_logged: ContextVar[set[Hashable]] = ContextVar("logged", default=set())  # noqa: B039


def warn(message: str, key: Hashable = None) -> None:
    """Tell the user that a result may not be what they expect.

    Warnings with the same `key` count as one, and only the first is shown. By default the message is its own key.
    """
    if _is_new(key or message):
        log.warning("Warning: %s", printable(message), extra={"warning": message})


def inform(message: str, key: Hashable = None) -> None:
    """Like `warn`, for a line that only reports what nextword has chosen."""
    if _is_new(key or message):
        log.info(printable(message))


def _is_new(key: Hashable) -> bool:
    logged = _logged.get()
    if key in logged:
        return False
    logged.add(key)
    return True


@contextmanager
def new_job() -> Iterator[None]:
    """Within this, earlier warnings can be shown again. Each command, fit and test is a job."""
    token = _logged.set(set())
    try:
        yield
    finally:
        _logged.reset(token)


@contextmanager
def collect(quiet: bool = False) -> Iterator[list[str]]:
    """Yield a list that receives each warning. With `quiet`, the warnings are not logged."""
    warnings: list[str] = []

    def record_warning(record: logging.LogRecord) -> bool:
        if not hasattr(record, "warning"):
            return True
        warnings.append(record.warning)
        return not quiet

    log.filters.insert(0, record_warning)  # first, so that a quiet block hides its warnings from the outer ones
    try:
        yield warnings
    finally:
        log.removeFilter(record_warning)
