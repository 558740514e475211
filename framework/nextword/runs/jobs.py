"""What every job with a Trainer goes through. It leaves the process as it found it."""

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
from nextword.errors import UserError
from nextword.runs.lightning_cli import NextwordCLI
from nextword.runs.request import gather
from nextword.training.loggers import finish_wandb

NOISE = ".*(than the logging interval|LeafSpec|in eval mode at the start|with no optimizer|`srun` command is available)"


@contextmanager
def job(command: str, options: Sequence[Option]) -> Iterator[NextwordCLI]:
    request = gather(command, options)
    with ExitStack() as stack:
        stack.enter_context(diagnostics.new_job())
        for context in machine.arithmetic(command == "fit"), warnings.catch_warnings():
            stack.enter_context(context)
        warnings.filterwarnings("ignore", NOISE)
        _put_back_later(stack)
        if request.stored:
            stack.enter_context(opening(request.stored, request.own))
        try:
            yield NextwordCLI(request)
        except MisconfigurationException as error:
            raise UserError(" ".join(str(error).split())) from error


def _put_back_later(stack: ExitStack) -> None:
    (generators := isolate_rng()).__enter__()
    stack.callback(generators.__exit__, None, None, None)  # told of an error, it would restore nothing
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
            os.environ.update({name: value} if value else {})

    if getattr(sys.modules.get("wandb"), "run", None) is None:  # a run that the caller has opened is theirs to close
        stack.callback(finish_wandb)
