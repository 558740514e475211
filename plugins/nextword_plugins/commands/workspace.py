"""Create a wandb workspace with panels for what nextword logs, and print its address."""

import os
from argparse import ArgumentParser
from typing import IO, Any

from nextword import registry
from nextword.contracts import Probe, Regularizer
from nextword.errors import UserError, require
from nextword.runs.findings import picture_key
from nextword.training.loggers import has_wandb_key

STEP = "trainer/global_step"


def keys() -> dict[str, tuple[list[str], list[str]]]:
    """By section, the keys of its lines and of its pictures. The installed plugins declare theirs."""
    noted = [f"train/{key}" for plugin in registry.subclasses(Regularizer) for key in plugin.panels]
    found: dict[str, tuple[list[str], list[str]]] = {
        "Validation": (["val/perplexity", "val/bits_per_byte"], []),
        "Training": (["train/loss", "train/lr", "train/tokens_per_second"], []),
        "Regularizers": (list(dict.fromkeys(noted)), []),
    }
    for probe in registry.subclasses(Probe):
        name = probe.__name__
        found[name] = [f"probe/{name}/{key}" for key in probe.panels], [picture_key(name, t) for t in probe.pictures]
    return {title: both for title, both in found.items() if any(both)}


def build_workspace(entity: str, project: str, name: str) -> Any:
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2 as panels
    except ImportError:
        raise UserError("The dashboard needs one more package: pip install wandb-workspaces") from None

    sections = {
        title: [
            panels.LinePlot(title=key, x=STEP, y=[key], log_y=key.endswith(("perplexity", "norm"))) for key in lines
        ]
        + [panels.MediaBrowser(media_keys=[key]) for key in pictures]
        for title, (lines, pictures) in keys().items()
    }
    sections["Validation"] += [
        panels.BarPlot(title="test/perplexity", metrics=["test/perplexity"]),
        panels.WeavePanelSummaryTable(table_name="samples"),
    ]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[workspaces.Section(name=title, panels=found, is_open=True) for title, found in sections.items()],
        settings=workspaces.WorkspaceSettings(x_axis=STEP),
    )


def workspace(arguments: list[str], out: IO[str]) -> None:
    """Create the wandb dashboard."""
    parser = ArgumentParser("nextword workspace", description=__doc__)
    parser.add_argument("--entity", default=os.environ.get("WANDB_ENTITY"), help="your wandb user or team")
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT", "nextword"))
    parser.add_argument("--name", default="nextword", help="of the saved view")
    parser.add_argument("--print", action="store_true", help="print the layout as JSON, and contact no server")
    options = parser.parse_args(arguments)
    require(options.entity or options.print, "Say whose project this is: --entity USER, or WANDB_ENTITY.")
    view = build_workspace(options.entity or "", options.project, options.name)
    if options.print:
        print(view._to_model().spec.model_dump_json(by_alias=True, exclude_none=True, indent=1), file=out)
        return
    require(has_wandb_key(), "wandb has no API key. Run `wandb login` first.")
    try:
        print(view.save().url, file=out)
    except Exception as error:  # wandb raises many kinds
        raise UserError(f"wandb did not save the workspace: {' '.join(str(error).split())[:300]}") from error
