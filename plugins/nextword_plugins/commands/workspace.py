"""Create a wandb workspace with panels for what nextword logs, and print its address."""

import os
from argparse import ArgumentParser
from typing import IO, Any

from nextword import Probe, Regularizer, UserError, registry
from nextword.errors import require
from nextword.runs.findings import picture_key
from nextword.training.loggers import has_wandb_key

X_AXIS = "trainer/global_step"


def build_workspace(entity: str, project: str, name: str) -> Any:
    """Return a `wandb_workspaces` workspace. The installed plugins declare the keys of their panels."""
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2 as reports
    except ImportError:
        raise UserError("The dashboard needs one more package: pip install wandb-workspaces") from None

    def line_plots(*keys: str) -> list[object]:
        return [
            reports.LinePlot(title=key, x=X_AXIS, y=[key], log_y=key.endswith(("perplexity", "norm")))
            for key in dict.fromkeys(keys)
        ]

    regularizer_keys = (f"train/{key}" for plugin in registry.subclasses(Regularizer) for key in plugin.panels)
    sections = {
        "Validation": [
            *line_plots("val/perplexity", "val/bits_per_byte"),
            reports.BarPlot(title="test/perplexity", metrics=["test/perplexity"]),
            reports.WeavePanelSummaryTable(table_name="samples"),
        ],
        "Training": line_plots("train/loss", "train/lr", "train/tokens_per_second"),
        "Regularizers": line_plots(*regularizer_keys),
    }
    for probe in registry.subclasses(Probe):
        title = probe.__name__
        sections[title] = line_plots(*(f"probe/{title}/{key}" for key in probe.panels))
        sections[title] += [reports.MediaBrowser(media_keys=[picture_key(title, key)]) for key in probe.pictures]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[
            workspaces.Section(name=title, panels=panels, is_open=True) for title, panels in sections.items() if panels
        ],
        settings=workspaces.WorkspaceSettings(x_axis=X_AXIS),
    )


def workspace(arguments: list[str], out: IO[str]) -> None:
    """Create the wandb dashboard."""
    parser = ArgumentParser("nextword workspace", description=__doc__)
    add = parser.add_argument
    add("--entity", default=os.getenv("WANDB_ENTITY", ""), help="your wandb user or team")
    add("--project", default=os.getenv("WANDB_PROJECT", "nextword"))
    add("--name", default="nextword", help="the name of the saved view")
    add("--print", action="store_true", help="print the layout as JSON, and contact no server")
    options = parser.parse_args(arguments)
    require(options.entity or options.print, "Give your wandb user or team as --entity, or set WANDB_ENTITY.")
    view = build_workspace(options.entity, options.project, options.name)
    if options.print:
        print(view._to_model().spec.model_dump_json(by_alias=True, exclude_none=True, indent=1), file=out)
        return
    require(has_wandb_key(), "wandb has no API key. Run `wandb login` first.")
    try:
        print(view.save().url, file=out)
    except Exception as error:  # wandb raises many kinds
        raise UserError(f"wandb did not save the workspace: {' '.join(str(error).split())[:300]}") from error
