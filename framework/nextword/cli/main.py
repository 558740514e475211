"""Runs a command, with its results on stdout and all else on stderr."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from importlib import metadata
from typing import IO

from nextword import diagnostics
from nextword.cli import commands
from nextword.errors import UserError, is_out_of_memory, printable

TRUST_FLAGS = ("--trust_checkpoint", "--trust_remote_code")
NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
NO_MEMORY = "There is not enough memory: choose a smaller model, --data.batch_size or --data.segment."
USAGE = """usage: nextword COMMAND [--help] ...

Train language models on your own text. Begin with `nextword fit`, then `nextword test`.

{commands}

With --trust_checkpoint, a checkpoint may import any class that it names, and a pretrained model its own code."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. A user's mistake ends in one message and exit status 2."""
    if arguments is None:
        _restart_in_utf8()
        arguments = sys.argv[1:]
    name, *arguments = arguments or ["--help"]
    out = sys.stdout
    if hasattr(out, "reconfigure"):
        out.reconfigure(encoding="utf-8", errors="surrogateescape")
    _log_to_stderr()
    for variable, value in NO_TELEMETRY.items():  # before the libraries are imported, which is when they read these
        os.environ.setdefault(variable, value)
    try:
        if name in ("-h", "--help"):
            rows = [f"  {command:10} {summary}" for command, summary in commands.summaries().items()]
            print(USAGE.format(commands="\n".join(rows)))
        elif name == "--version":
            print(metadata.version("nextword"))
        else:
            _run(name, arguments, out)
        out.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
        raise SystemExit(141) from None
    except Exception as error:
        no_memory = is_out_of_memory(error)
        expected = no_memory or isinstance(error, UserError | OSError)
        if not expected or os.environ.get("NEXTWORD_TRACEBACK"):
            raise
        print("nextword:", NO_MEMORY if no_memory else printable(str(error)), file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _run(name: str, arguments: list[str], out: IO[str]) -> None:
    command = commands.load(name)
    command_arguments = [argument for argument in arguments if argument not in TRUST_FLAGS]
    with diagnostics.new_job(), ExitStack() as stack:
        if not any(map(_asks_for_help, arguments)):  # what libraries print must not mix with the results
            stack.enter_context(redirect_stdout(sys.stderr))
        if command_arguments != arguments:  # trust is no part of a config, so a checkpoint cannot grant it to itself
            from nextword.config.trust import trusting

            stack.enter_context(trusting())
        command(command_arguments, out)


def _asks_for_help(argument: str) -> bool:
    flag = argument.partition("=")[0]
    return flag in ("-h", "--help", "--print_config") or flag.endswith(".help")


def _restart_in_utf8() -> None:
    """In an ASCII locale, Python has already garbled the arguments."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})


def _log_to_stderr() -> None:
    """With several processes, only the first reports progress and warnings."""
    ranks = [os.environ[name] for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID") if name in os.environ]
    is_first = not ranks or ranks[0] == "0"
    log = logging.getLogger("nextword")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO if is_first else logging.ERROR)
