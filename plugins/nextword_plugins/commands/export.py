"""Write a model for other tools: by default its word vectors, or an n-gram model's ARPA file."""

from pathlib import Path
from typing import IO

from nextword import registry
from nextword.config.options import Option, options_of
from nextword.diagnostics import inform
from nextword.errors import require
from nextword.files import file_named, new_folder
from nextword.runs.model import Exporter, load
from nextword_plugins.commands.loading import model_parser, parse_apart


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
    parser.add_argument(
        "--at_words",
        type=bool,
        default=False,
        help="Export each checkpoint that --save_at_words kept, under BabyLM's names: OUTPUT/chck_1M and so on.",
    )
    options, overrides = parse_apart(parser, [_with_format_name(option) for option in options_of(arguments)])
    exporter = parser.instantiate(options).format
    writes_folder = exporter and exporter.writes_folder
    require(not (options.at_tokens and options.at_words), "Give either --at_tokens or --at_words.")
    unit = "tokens" if options.at_tokens else "words" if options.at_words else ""
    path = Path(options.output).expanduser() if writes_folder or unit else file_named(options.output, "--output")
    require(not path.exists(), f"{path} exists already. Remove it, or choose another --output.")

    if unit:
        checkpoints = sorted(Path(options.ckpt_path).expanduser().glob(f"{unit}-[0-9]*.ckpt"))
        require(checkpoints, f"{options.ckpt_path} is no run folder with a {unit}-N.ckpt. Train with --save_at_{unit}.")
        with new_folder(path) as folder:
            for file in checkpoints:
                load(file, overrides, options.device).export(folder / _name_of(file), exporter)
        inform(f"Written to {path}: {', '.join(map(_name_of, checkpoints))}.")
    else:
        load(options.ckpt_path, overrides, options.device).export(path, exporter)
        note = "" if exporter else " That is the default --format."
        inform(f"Written to {path}.{note}")


def _name_of(checkpoint: Path) -> str:
    """Return tokens-N as it is, and for words-N the name that BabyLM's evaluation looks for."""
    unit, _, count = checkpoint.stem.partition("-")
    if unit != "words" or not count.isdecimal():
        return checkpoint.stem
    return f"chck_{int(count) / 1e6:f}".rstrip("0").rstrip(".") + "M"


def _with_format_name(option: Option) -> Option:
    """Let --format name its exporter in any letter case."""
    if option.name == "format" and option.value:
        return Option(option.flag, registry.spelling(option.value))
    return option
