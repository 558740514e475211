"""What the commands that use a trained model share: `--ckpt_path`, `--device` and `--model.*`."""

from jsonargparse import Namespace

from nextword import machine
from nextword.config.options import Option, Settings, options_of
from nextword.config.parser import Parser
from nextword.runs.model import Model, load
from nextword.types import Config


def model_parser(command: str, description: str | None, required: bool = True) -> Parser:
    """Return a parser that has the options for opening a model."""
    epilog = "Options such as --model.backbone.memory 1600 or --data.segment 128 override the checkpoint's."
    parser = Parser(prog=f"nextword {command}", description=description, epilog=epilog)
    parser.add_argument("--ckpt_path", type=str, required=required, help="A checkpoint, a run folder or hf:NAME.")
    parser.add_argument("--device", type=str, default="cpu", help="Where to compute, such as cuda.")
    return parser


def split_off_models(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the values of --models, which is the only option that takes several, and the other arguments."""
    models = []
    others = []
    flag = ""
    for argument in arguments:
        value = argument
        if argument.startswith("--"):
            flag, _, value = argument.partition("=")
        if flag != "--models":
            others.append(argument)
        elif value:
            models.append(value)
    return models, others


def split_overrides(parser: Parser, arguments: Settings) -> tuple[Namespace, list[Option]]:
    """Parse the command's options. Also return, unparsed, those that override the model's or the data's settings."""
    command_arguments = []
    overrides = []
    for option in options_of(arguments):
        if option.flag.startswith(("--model.", "--data.")) and option.flag not in parser.flags():
            overrides.append(option)
        else:
            command_arguments.append(str(option))
    machine.tune()
    return parser.parse_args(command_arguments), overrides


def parse_apart(parser: Parser, arguments: Settings) -> tuple[Namespace, list[Option]]:
    """Do `split_overrides` for a `model_parser`, and check that its --device is usable."""
    options, overrides = split_overrides(parser, arguments)
    machine.require_usable(options.device)
    return options, overrides


def parse_and_load(parser: Parser, arguments: list[str]) -> tuple[Model, Config]:
    """Return the model that the arguments name, and the command's other options."""
    parsed, overrides = parse_apart(parser, arguments)
    options = parsed.as_dict()
    return load(options.pop("ckpt_path"), overrides, options.pop("device")), options
