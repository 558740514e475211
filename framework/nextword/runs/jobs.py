"""The set-up that `fit`, `validate`, `test` and `predict` share. It leaves the process as it found it."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.seed import isolate_rng

from nextword import diagnostics, machine
from nextword.config.options import Option
from nextword.config.parser import opening
from nextword.errors import UserError, one_line
from nextword.runs.lightning_cli import NextwordCLI
from nextword.runs.request import gather
from nextword.training.loggers import finish_wandb

IGNORED_WARNINGS = (
    ".*(than the logging interval|LeafSpec|in eval mode at the start|with no optimizer|`srun` command is available)"
)


@contextmanager
def job(command: str, options: Sequence[Option]) -> Iterator[NextwordCLI]:
    """Parse the options and yield the result. Use it within this block, which applies the job's global settings."""
    with diagnostics.new_job(), ExitStack() as stack:
        request = gather(command, options)
        stack.enter_context(machine.arithmetic(command == "fit"))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", IGNORED_WARNINGS)
        _restore_process_on_exit(stack)
        if request.stored_config:
            stack.enter_context(opening(request.stored_config, request.user_arguments))
        try:
            yield NextwordCLI(request)
        except MisconfigurationException as error:
            raise UserError(one_line(error)) from error


def _restore_process_on_exit(stack: ExitStack) -> None:
    """Quieten Lightning, and have `stack` restore the random state, log levels, signal handlers and environment."""
    generators = isolate_rng()
    generators.__enter__()
    stack.callback(generators.__exit__, None, None, None)  # if it were passed an error, it would restore nothing
    for logger in map(logging.getLogger, ["lightning.pytorch", "lightning.fabric"]):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    seeds = {name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")}

    @stack.callback
    def restore() -> None:
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)
        for name, value in seeds.items():
            os.environ.pop(name, None)
            if value:
                os.environ[name] = value

    if getattr(sys.modules.get("wandb"), "run", None) is None:  # a run that the caller has opened is theirs to close
        stack.callback(finish_wandb)
