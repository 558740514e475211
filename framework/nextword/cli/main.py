"""Picks the subcommand, and keeps results on stdout and all else on stderr."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module, metadata

from nextword.cli.startup import import_lightning
from nextword.errors import UserError, is_out_of_memory, printable, suggest

# name: (module, summary). A module is imported only when it is run, since most need torch.
COMMANDS = {
    "fit": ("training", "Train a model, or resume a run"),
    "validate": ("training", "Measure a checkpoint on the validation text"),
    "test": ("training", "Measure a checkpoint on the test text"),
    "predict": ("training", "Tag, translate or label a file"),
    "score": ("score", "Give the surprisal of each word of a text"),
    "embed": ("embed", "Write a vector for each line or word of a text"),
    "generate": ("generate", "Continue a prompt"),
    "probe": ("probe", "Analyse what a model has learned"),
    "harness": ("harness", "Run lm-eval's benchmarks on a language model"),
    "compare": ("compare", "Put tested runs in one table, or on one HTML page"),
    "study": ("study", "Match, tune, repeat and compare the arms of one file"),
    "import": ("importing", "Make a run of a pretrained model"),
    "export": ("export", "Write a model for other tools"),
    "workspace": ("workspace", "Create the wandb dashboard"),
    "plugins": ("plugins", "List the installed plugins, or check one"),
    "configs": ("configs", "List the shipped configs, or print one"),
}
TRUST = ("--trust_checkpoint", "--trust_remote_code")
NO_MEMORY = "There is not enough memory: choose a smaller model, --data.batch_size or --data.segment."


def usage() -> str:
    rows = "\n".join(f"  {name:11}{summary}" for name, (_, summary) in COMMANDS.items())
    trust = f"With {TRUST[0]}, a checkpoint may import any class that it names, and a pretrained model its own code."
    return f"usage: nextword COMMAND [--help] ...\n\nTrain language models on your own text.\n\n{rows}\n\n{trust}"


@contextmanager
def _trust(arguments: list[str]) -> Iterator[list[str]]:
    """The one option of every command. It is no part of a config, so no checkpoint can grant it to itself."""
    others = [argument for argument in arguments if argument not in TRUST]
    with import_module("nextword.config.trust").trusting() if others != arguments else nullcontext():
        yield others


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None and sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # In an ASCII locale Python has already garbled the arguments, so start it again in UTF-8.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    command, *arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    results = sys.stdout
    if hasattr(results, "reconfigure"):
        results.reconfigure(encoding="utf-8", errors="surrogateescape")
    handler, log = logging.StreamHandler(), logging.getLogger("nextword")
    log.handlers, log.propagate = [handler], False
    rank = next((os.environ[name] for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID") if name in os.environ), "0")
    log.setLevel(logging.INFO if rank == "0" else logging.ERROR)
    try:
        if command in ("-h", "--help"):
            print(usage())
        elif command == "--version":
            print(metadata.version("nextword"))
        elif command not in COMMANDS:
            raise UserError(f"There is no command {command}.{suggest(command, COMMANDS)} See `nextword --help`.")
        else:
            asks_for_text = any(
                a == "-h" or a.endswith(".help") or ".help=" in a or a.startswith(("--help", "--print_config"))
                for a in arguments
            )
            if command not in ("compare", "configs", "plugins") and (arguments or command != "study"):  # no torch
                import_lightning()
            with redirect_stdout(results if asks_for_text else sys.stderr), _trust(arguments) as others:
                import_module(f"nextword.cli.{COMMANDS[command][0]}").run(command, others, results)
        results.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), results.fileno())
        raise SystemExit(141) from None
    except Exception as error:
        no_memory = is_out_of_memory(error)
        if os.environ.get("NEXTWORD_TRACEBACK") or not (no_memory or isinstance(error, UserError | OSError)):
            raise
        print(f"nextword: {NO_MEMORY if no_memory else printable(str(error))}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
