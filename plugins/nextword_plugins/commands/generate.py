"""Continue a prompt, by sampling or by beam search."""

from typing import IO

import torch

from nextword.errors import printable
from nextword.runs.model import Model
from nextword_plugins.commands.loading import model_parser, parse_and_load


def generate(arguments: list[str], out: IO[str]) -> None:
    """Continue a prompt."""
    parser = model_parser("generate", __doc__)
    parser.add_method_arguments(Model, "generate_many", as_group=False)
    model, options = parse_and_load(parser, arguments)
    torch.seed()  # without --seed, each call gives another sample
    texts = model.generate_many(**options)
    separator = "\n\n" if any("\n" in text for text in texts) else "\n"
    print(printable(separator.join(texts)), file=out)
