"""Keeps each model in a process of its own, so that a slow one holds up no other."""

import multiprocessing
import signal
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from nextword import diagnostics, load, machine
from nextword.config.trust import is_trusted
from nextword.errors import UserError
from nextword.runs.importing import locate
from nextword.types import Record
from nextword_plugins.commands.explore.reader import Reader
from nextword_plugins.processes import exit_after

_readers: list[Reader] = []  # in a worker's process, its one model


class Worker:
    """The server's end of one model."""

    def __init__(self, name: str, title: str) -> None:
        """`name` is as the user typed it."""
        self.name = name
        self.title = title
        self.abilities: Record = {}
        can_fork = "forkserver" in multiprocessing.get_all_start_methods()
        context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
        context.set_forkserver_preload(["nextword_plugins.commands.explore.preload"])
        self.pool = ProcessPoolExecutor(1, context)

    def ask(self, method: str, *arguments: object) -> tuple[Any, list[str]]:
        """Call a method of the model's `Reader`. Return its answer, and the warnings that came with it."""
        try:
            return self.pool.submit(_answer, method, *arguments).result()
        except BrokenProcessPool:
            raise UserError(f"{self.title} has stopped, perhaps for lack of memory. Start the server again.") from None


@contextmanager
def started(titles: Mapping[str, str], device: str) -> Iterator[list[Worker]]:
    """Load these models side by side, and end their processes afterwards."""
    paths = list(map(locate, titles))  # which imports a pretrained model, and reports a missing run
    threads = max(1, torch.get_num_threads() // len(paths))
    others = set(multiprocessing.active_children())
    workers = [Worker(name, title) for name, title in titles.items()]
    try:
        loading: list[Future[None]] = [
            worker.pool.submit(_load, path, device, threads, is_trusted())
            for worker, path in zip(workers, paths, strict=True)
        ]
        for worker, future in zip(workers, loading, strict=True):
            future.result()
            worker.abilities, _ = worker.ask("describe")
        yield workers
    finally:
        for process in set(multiprocessing.active_children()) - others:  # which may be in the middle of an answer
            process.kill()
        for worker in workers:
            worker.pool.shutdown(cancel_futures=True)


def _load(path: Path, device: str, threads: int, trust: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, which ends this process
    exit_after(lambda: wait([multiprocessing.parent_process().sentinel]))  # type: ignore[union-attr]
    machine.tune()
    torch.set_num_threads(threads)
    _readers.append(Reader(load(path, device=device, trust=trust)))


def _answer(method: str, *arguments: object) -> tuple[object, list[str]]:
    with diagnostics.new_job(), diagnostics.collect(quiet=True) as warnings:
        return getattr(_readers[0], method)(*arguments), warnings
