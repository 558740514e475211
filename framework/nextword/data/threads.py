"""Work on a long text, on every core and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def batched(texts: Iterable[str], size: int) -> Iterator[list[str]]:
    """Yield the texts in lists that have at least `size` characters, except the last."""
    batch = []
    length = 0
    for text in texts:
        batch.append(text)
        length += len(text)
        if length >= size:
            yield batch
            batch = []
            length = 0
    if batch:
        yield batch


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item], is_safe: bool = True) -> Iterator[Result]:
    """Like `map`, with a thread for each core if the function `is_safe` there. It reads only a few items ahead."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or not is_safe:
        yield from map(function, chain(first, items))
        return
    from pyarrow import cpu_count  # which heeds OMP_NUM_THREADS, and the cores that a scheduler has granted

    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(cpu_count()) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(function, item))
            if len(pending) > cpu_count():
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
