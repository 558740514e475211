"""The wandb dashboard as code. A test holds its panels against the keys that a run really logs."""

from typing import Any

from nextword import registry
from nextword.contracts import Probe, Regularizer
from nextword.errors import UserError
from nextword.runs.findings import picture_key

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


def workspace(entity: str, project: str, name: str) -> Any:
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
