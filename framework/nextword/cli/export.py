"""Write a model for other tools: by default its word vectors, or an n-gram model's ARPA file."""

from pathlib import Path
from typing import IO

from nextword import registry
from nextword.cli.loading import model_parser, parse_apart
from nextword.config.options import options_of
from nextword.contracts import Exporter
from nextword.errors import ignored, require
from nextword.files import file_named
from nextword.runs.model import load


def run(command: str, arguments: list[str], out: IO[str]) -> None:
    parser = model_parser(command, __doc__)
    parser.add_argument("--output", type=str, required=True, help="The file to write. With .gz it is compressed.")
    parser.add_argument("--format", type=Exporter | None, help="An exporter. `nextword plugins` lists them.")
    spelt = (
        each._replace(value=registry.spelling(each.value)) if each.name == "format" and each.value else each
        for each in options_of(arguments)
    )
    options, overrides = parse_apart(parser, list(map(str, spelt)))
    exporter = parser.instantiate(options).format
    as_folder = exporter and exporter.writes_folder
    path = Path(options.output).expanduser() if as_folder else file_named(options.output, "--output")
    require(not path.exists(), f"{path} exists already. Remove it, or choose another --output.")
    for name in (option.name for option in overrides if option.name.startswith("data.") and not as_folder):
        ignored(name, "export reads no text")
    model = load(options.ckpt_path, list(map(str, overrides)), options.device)
    model.export(path, exporter)
