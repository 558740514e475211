"""What the commands that use a trained model share: `--ckpt_path`, `--device` and `--model.*`."""

from typing import Any

from nextword import machine
from nextword.config.options import Option, options_of
from nextword.config.parser import Parser
from nextword.runs.model import Model, load


def model_parser(command: str, description: str | None, required: bool = True) -> Parser:
    epilog = "Options such as --model.backbone.memory 1600 or --data.segment 128 beat the checkpoint's."
    parser = Parser(prog=f"nextword {command}", description=description, epilog=epilog)
    parser.add_argument("--ckpt_path", type=str, required=required, help="A checkpoint, a run folder or hf:NAME.")
    parser.add_argument("--device", type=str, default="cpu", help="Where to compute, such as cuda.")
    return parser


def parse_apart(parser: Parser, arguments: list[str]) -> tuple[Any, list[Option]]:
    """The command's own options, and those that change the checkpoint's settings."""
    given = options_of(arguments)
    overrides = [
        each for each in given if each.name.startswith(("model.", "data.")) and each.flag not in parser.flags()
    ]
    options = parser.parse_args([str(each) for each in given if each not in overrides])
    machine.tune()
    machine.require_usable(options.device)
    return options, overrides


def parse_and_load(parser: Parser, arguments: list[str]) -> tuple[Model, dict[str, Any]]:
    """The model, and the command's own options."""
    parsed, overrides = parse_apart(parser, arguments)
    options = parsed.as_dict()
    return load(options.pop("ckpt_path"), list(map(str, overrides)), options.pop("device")), options
