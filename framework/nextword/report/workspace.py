"""The wandb dashboard as code. A test holds its panels against the keys that a run really logs."""

from typing import Any

from nextword.errors import UserError

STEP = "trainer/global_step"
LINES = {
    "Validation": ["val/perplexity", "val/bits_per_byte"],
    "Training": ["train/loss", "train/lr", "train/gradient_norm", "train/tokens_per_second"],
    "Regularizers": ["train/penalty/CosReg", "train/gold_probability"],
    "Geometry": ["probe/Geometry/mean_cosine", "probe/Geometry/isotropy", "probe/Geometry/hidden_mean_cosine"],
    "Memory": ["probe/GradientFlow/reach", "probe/GradientFlow/spectral_radius", "probe/Context/context_gain"],
    "Syntax": ["probe/Parsing/sentence_f1", "probe/MinimalPairs/accuracy"],
    "Generation": ["probe/ExposureBias/bias", "probe/ExposureBias/repetition", "probe/ExposureBias/diversity"],
}
PICTURES = {
    "Geometry": ["probe/Geometry/cone-figure", "probe/Geometry/spectrum-figure"],
    "Memory": ["probe/GradientFlow/gradient-by-distance-figure", "probe/Context/loss-by-context-length-figure"],
    "Syntax": ["probe/Parsing/tree-1-figure", "probe/MinimalPairs/accuracy-figure"],
}
LOG_SCALE = {"val/perplexity", "train/gradient_norm"}


def workspace(entity: str, project: str, name: str) -> Any:
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2 as panels
    except ImportError:
        raise UserError("The dashboard needs one more package: pip install wandb-workspaces") from None

    sections = {
        title: [panels.LinePlot(title=key, x=STEP, y=[key], log_y=key in LOG_SCALE) for key in keys]
        + [panels.MediaBrowser(media_keys=[key]) for key in PICTURES.get(title, [])]
        for title, keys in LINES.items()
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
