"""Write a model for other tools: by default its word vectors, or an n-gram model's ARPA file."""

from pathlib import Path
from typing import IO

from nextword import registry
from nextword.cli.loading import model_parser, parse_apart
from nextword.config.options import Option, options_of
from nextword.diagnostics import inform
from nextword.errors import require
from nextword.files import file_named, new_folder
from nextword.runs.model import Exporter, load


def export(arguments: list[str], out: IO[str]) -> None:
    """Write a model for other tools."""
    parser = model_parser("export", __doc__)
    parser.add_argument("--output", type=str, required=True, help="The file or folder. A .gz file is compressed.")
    parser.add_argument("--format", type=Exporter | None, help="An exporter. `nextword plugins` lists them.")
    parser.add_argument(
        "--at_tokens",
        type=bool,
        default=False,
        help="Export each checkpoint that --save_at_tokens kept in the run, as OUTPUT/tokens-N.",
    )
    options, overrides = parse_apart(parser, [_with_format_name(option) for option in options_of(arguments)])
    exporter = parser.instantiate(options).format
    writes_folder = exporter and exporter.writes_folder
    if writes_folder or options.at_tokens:
        path = Path(options.output).expanduser()
    else:
        path = file_named(options.output, "--output")
    require(not path.exists(), f"{path} exists already. Remove it, or choose another --output.")

    if options.at_tokens:
        checkpoints = sorted(Path(options.ckpt_path).expanduser().glob("tokens-*.ckpt"))
        require(checkpoints, f"{options.ckpt_path} is no run folder with a tokens-N.ckpt. Train with --save_at_tokens.")
        with new_folder(path) as folder:
            for file in checkpoints:
                load(file, overrides, options.device).export(folder / file.stem, exporter)
    else:
        load(options.ckpt_path, overrides, options.device).export(path, exporter)
        note = "" if exporter else " That is the default --format."
        inform(f"Written to {path}.{note}")


def _with_format_name(option: Option) -> Option:
    """Let --format name its exporter in any letter case."""
    if option.name == "format" and option.value:
        return Option(option.flag, registry.spelling(option.value))
    return option
