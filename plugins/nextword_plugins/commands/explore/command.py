"""Serve a page on which you type a sentence and see what each model makes of it. Stop it with Ctrl-C."""

import json
import logging
import socket
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from nextword.cli.startup import import_lightning
from nextword.diagnostics import inform, warn
from nextword.errors import UserError, require, require_package

USES_TORCH = False
MAX_MODELS = 10  # as many as there are colours


def explore(arguments: list[str], out: IO[str]) -> None:
    """See models read a sentence, in a browser."""
    parser = ArgumentParser("nextword explore", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run folder, a checkpoint, hf:NAME, or a study's folder")
    add("--port", type=int, default=8000, help="by default 8000; 0 takes any free one")
    add("--host", default="127.0.0.1", help="the address to listen on; by default this machine alone can connect")
    add("--device", default="cpu", help="where to compute, such as cuda")
    options = parser.parse_intermixed_args(arguments)
    require(0 <= options.port < 2**16, f"--port must be from 0 to 65535, not {options.port}.")
    require_package("flask", "explore")

    import_lightning()
    from werkzeug.serving import make_server

    from nextword import machine
    from nextword_plugins.commands.explore import server
    from nextword_plugins.commands.explore.workers import started
    from nextword_plugins.processes import exiting_on_signals

    machine.require_usable(options.device)
    titles = _titles(options.runs)
    with exiting_on_signals(), ExitStack() as stack:
        listener = stack.enter_context(_listen(options.host, options.port))  # before the slow loading
        workers = stack.enter_context(started(titles, options.device))
        address, port = listener.getsockname()[:2]
        is_private = server.is_loopback(address)
        if not is_private:
            warn(f"Anyone who can reach {options.host} can use these models. The page has no password.")
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        app = server.application(workers, options.host, is_private)
        http = make_server(address, port, app, threaded=True, fd=listener.fileno())
        host = socket.gethostname() if address in ("0.0.0.0", "::") else options.host
        print(f"http://{f'[{host}]' if ':' in host else host}:{port}/", file=out, flush=True)
        inform("Open that address in a browser. Ctrl-C stops the server.")
        http.serve_forever()


def _titles(runs: list[str]) -> dict[str, str]:
    """Return the title of each model by its path. A study stands for the first seed of each of its arms."""
    from nextword_plugins.names import model_titles

    studies = {run: _arms(Path(run).expanduser()) for run in runs}
    titles: dict[str, str] = {}
    others = model_titles([run for run in runs if not studies[run]])
    for run in runs:
        titles |= studies[run] or {run: others[run]}
    require(len(titles) <= MAX_MODELS, f"A page has room for {MAX_MODELS} models, not {len(titles)}. Name single runs.")
    return titles if len(set(titles.values())) == len(titles) else model_titles(list(titles))


def _arms(folder: Path) -> dict[str, str]:
    """Return the name of each arm by its run, if the folder is a study's."""
    if not (folder / "summary.json").is_file() or (folder / "best.ckpt").exists():
        return {}
    titles: dict[str, str] = {}
    try:
        for name, arm in json.loads((folder / "summary.json").read_bytes())["arms"].items():
            for run in list(arm["runs"].values())[:1]:  # arms that only test another's weights have its run
                titles.setdefault(str(folder / "runs" / Path(run).name), name)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{folder / 'summary.json'} is not the summary of a study.") from None
    require(titles, f"The study in {folder} has no finished run.")
    return titles


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from None
