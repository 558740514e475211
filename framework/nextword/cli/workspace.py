"""Create a wandb workspace with panels for what nextword logs, and print its address."""

import os
from argparse import ArgumentParser
from typing import IO

from nextword.errors import UserError, require
from nextword.report.workspace import workspace
from nextword.training.loggers import has_wandb_key


def run(command: str, arguments: list[str], out: IO[str]) -> None:
    parser = ArgumentParser(f"nextword {command}", description=__doc__)
    parser.add_argument("--entity", default=os.environ.get("WANDB_ENTITY"), help="your wandb user or team")
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT", "nextword"))
    parser.add_argument("--name", default="nextword", help="of the saved view")
    parser.add_argument("--print", action="store_true", help="print the layout as JSON, and contact no server")
    options = parser.parse_args(arguments)
    require(options.entity or options.print, "Say whose project this is: --entity USER, or WANDB_ENTITY.")
    view = workspace(options.entity or "", options.project, options.name)
    if options.print:
        print(view._to_model().spec.model_dump_json(by_alias=True, exclude_none=True, indent=1), file=out)
        return
    require(has_wandb_key(), "wandb has no API key. Run `wandb login` first.")
    try:
        print(view.save().url, file=out)
    except Exception as error:  # wandb raises many kinds
        raise UserError(f"wandb did not save the workspace: {' '.join(str(error).split())[:300]}") from error
