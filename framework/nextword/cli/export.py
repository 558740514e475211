"""Write for other tools: a model's word vectors in word2vec's text format, or a Kneser-Ney model as an ARPA file."""

from pathlib import Path
from typing import IO

from nextword.cli.loading import model_parser, parse_and_load
from nextword.errors import require


def run(command: str, arguments: list[str], out: IO[str]) -> None:
    parser = model_parser(command, __doc__)
    parser.add_argument("--output", type=str, required=True, help="The file to write. With .gz it is compressed.")
    model, options = parse_and_load(parser, arguments)
    path = Path(options["output"]).expanduser()
    require(not path.exists(), f"{path} exists already. Remove it, or choose another --output.")
    model.task.export(path)
