"""`fit`, `validate`, `test` and `predict`: the commands that run a Trainer."""

import json
from typing import IO

from lightning.pytorch.utilities import rank_zero_only

from nextword import machine, registry
from nextword.config.options import Option, options_of
from nextword.runs import measuring
from nextword.runs.fitting import train
from nextword.runs.results import figures

EVALUATION_HELP = {
    "--ckpt_path RUN": "A run folder or a checkpoint",
    "--data.path PATH": "Other text than the run's own",
    "--data.segment N": "Tokens that are read at a time",
    "--model.adapters+=NAME": "A method for test time, such as NeuralCache",
    "--output FILE": "Write the result there, and leave the run alone",
}
COMMAND_HELP = {
    "fit": {
        "--config NAME": "A starter or recipe from `nextword configs`, or a file. By default lstm",
        "--data.path PATH": "A text file, a folder of splits, or a corpus such as ptb",
        "--run_dir FOLDER": "Where the run goes. By default a new folder under runs/",
        "--data.tokenizer NAME": "word, char, byte or bpe",
        "--data.batch_size N": "Rows in a batch, on each device",
        "--model.backbone NAME": "The architecture. `nextword plugins` lists them",
        "--model.width N": "The width of the embedding",
        "--model.regularizers+=NAME": "Add a regularizer, such as CosReg",
        "--model.optimizer.lr RATE": "The learning rate",
        "--trainer.max_epochs N": "How long to train",
        "--tokens N": "The same in tokens, such as 20M",
        "--seed_everything N": "The seed. By default 1",
        "--ckpt_path RUN": "Resume a run",
        "--init_from RUN": "Start a new run from another's weights",
    },
    "validate": EVALUATION_HELP,
    "test": EVALUATION_HELP,
    "predict": {
        "--ckpt_path RUN": "A tagger's, translator's or classifier's run folder or checkpoint",
        "--input FILE": "What to tag, translate or label. By default standard input",
        "--raw": "Do not guard words such as =SUM(A1) against spreadsheets",
    },
}
GENERAL_HELP = {
    "--print_config": "Show every setting, and stop",
    "--model.help NAME": "A class's options. Likewise --data.help, --model.backbone.help and so on",
    "--help all": "Every option, with the Trainer's",
}


def fit(arguments: list[str], out: IO[str]) -> None:
    """Train a model, or resume a run."""
    _run("fit", arguments, out)


def validate(arguments: list[str], out: IO[str]) -> None:
    """Measure a checkpoint on the validation text."""
    _run("validate", arguments, out)


def test(arguments: list[str], out: IO[str]) -> None:
    """Measure a checkpoint on the test text."""
    _run("test", arguments, out)


def predict(arguments: list[str], out: IO[str]) -> None:
    """Tag, translate or label a file."""
    _run("predict", arguments, out)


def _run(command: str, arguments: list[str], out: IO[str]) -> None:
    options = options_of(arguments)
    if help_options := [option for option in options if option.name == "help"]:
        if help_options[0].value != "all":
            return print(usage(command), file=out)
        options = [Option("--help")]
    machine.tune()
    if command == "predict":
        return measuring.predict(options, out)
    if command == "fit":
        result = str(train(options))
    else:
        record = measuring.evaluate(command, options)
        result = json.dumps(figures(record), indent=2)
    rank_zero_only(print)(result, file=out)


def usage(command: str) -> str:
    """Return the short help, which lists only the options that most users need."""
    text = f"usage: nextword {command} [OPTION VALUE ...]\n\nYour options beat shipped configs. Later ones win."
    added = registry.fit_options() if command == "fit" else {}
    plugins = {f"--{name} VALUE": str(entry.load().__doc__).partition(".")[0] for name, entry in added.items()}
    for section in COMMAND_HELP[command] | plugins, GENERAL_HELP:
        text += "\n"
        for flag, description in section.items():
            text += f"\n  {flag:28}{description}"
    return text
