"""What a study and an ensemble share in training several runs at once, each in a process of its own."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

SAVE_SECONDS = 60  # that a run has to save itself, once its parent is gone
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1") if hasattr(signal, name)]


def share_of_machine(slot: int, jobs: int) -> tuple[int, dict[str, str]]:
    """Return the threads of one of several processes, and its environment, which gives it one of the GPUs in turn."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else range(torch.cuda.device_count())
    environment = dict(os.environ)
    if gpus and jobs > 1:
        environment["CUDA_VISIBLE_DEVICES"] = str(gpus[slot % len(gpus)])
    return max(1, torch.get_num_threads() // jobs), environment


@contextmanager
def as_one_of(jobs: int) -> Iterator[None]:
    """Within this, compute with the threads that each of so many processes gets."""
    before = torch.get_num_threads()
    torch.set_num_threads(share_of_machine(0, jobs)[0])
    try:
        yield
    finally:
        torch.set_num_threads(before)


def exit_after(parent_is_gone: Callable[[], object]) -> None:
    """End this process once that call returns. An orphan would keep its run locked against the next command."""

    def watch() -> None:
        parent_is_gone()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SAVE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Let a signal end this process by an exception, so that it first has its children save themselves."""

    def stop(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
