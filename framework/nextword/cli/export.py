"""Write a model for other tools: by default its word vectors, or an n-gram model's ARPA file."""

import logging
from pathlib import Path
from typing import IO

from nextword import registry
from nextword.cli.loading import model_parser, parse_apart
from nextword.config.options import options_of
from nextword.diagnostics import warn
from nextword.errors import printable, require
from nextword.files import file_named, new_folder
from nextword.runs.model import Exporter, load

log = logging.getLogger(__name__)


def export(arguments: list[str], out: IO[str]) -> None:
    """Write a model for other tools."""
    parser = model_parser("export", __doc__)
    parser.add_argument("--output", type=str, required=True, help="The file or folder. A .gz file is compressed.")
    parser.add_argument("--format", type=Exporter | None, help="An exporter. `nextword plugins` lists them.")
    every = "Export each checkpoint that --save_at_tokens kept in the run, as OUTPUT/tokens-N."
    parser.add_argument("--at_tokens", type=bool, default=False, help=every)
    spelt = (
        each._replace(value=registry.spelling(each.value)) if each.name == "format" and each.value else each
        for each in options_of(arguments)
    )
    options, overrides = parse_apart(parser, list(map(str, spelt)))
    exporter = parser.instantiate(options).format
    as_folder = exporter and exporter.writes_folder
    many = options.at_tokens
    path = Path(options.output).expanduser() if as_folder or many else file_named(options.output, "--output")
    require(not path.exists(), f"{path} exists already. Remove it, or choose another --output.")
    for name in (option.name for option in overrides if option.name.startswith("data.") and not as_folder):
        warn(f"--{name} has no effect: export reads no text.")
    settings = list(map(str, overrides))
    if not many:
        load(options.ckpt_path, settings, options.device).export(path, exporter)
        return log.info(printable(f"Written to {path}." + " That is the default --format." * (not exporter)))
    kept = sorted(Path(options.ckpt_path).expanduser().glob("tokens-*.ckpt"))
    require(kept, f"{options.ckpt_path} is no run folder with a tokens-N.ckpt. Train with --save_at_tokens.")
    with new_folder(path) as folder:
        for file in kept:
            load(file, settings, options.device).export(folder / file.stem, exporter)
