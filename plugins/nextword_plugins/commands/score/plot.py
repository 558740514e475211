"""The figure of `score --plot`."""

import logging
from pathlib import Path

from nextword import plots
from nextword.data.columns import key
from nextword.data.stimuli import Piece, Stimuli
from nextword.diagnostics import warn
from nextword.errors import printable, require
from nextword.files import replacing
from nextword.report.profiles import RegionProfile, WordProfile
from nextword.surprisal.measures import Figures

log = logging.getLogger(__name__)


class Plot:
    """By region where the rows are grouped by item and condition, and otherwise word by word."""

    def __init__(self, path: Path, stimuli: Stimuli, conditions: list[int], region: int | None) -> None:
        """`conditions` and `region` are the columns that the user has named."""
        self.path, self.kind, self.stimuli = path, path.suffix.lower()[1:], stimuli
        require(self.kind in ("pdf", "svg", "png"), f"--plot takes a .pdf, .svg or .png file, not {path}.")
        names, group = [*map(key, stimuli.header)], stimuli.group
        named = [at for at in group if names[at].startswith("cond")]
        others = [at for at in group if not names[at].startswith("item")]
        self.conditions = conditions or (group[1:] and (named or (others if others != group else group[1:])))
        free = [at for at in group if at not in self.conditions]
        self.items = [at for at in free if at not in others] or free[:1]
        labels = [names.index(name) for name in ("regionname", "region", "regionnumber") if name in names]
        self.region = next((at for at in (region, *labels, *stimuli.order[-1:]) if at is not None), None)
        self.words = WordProfile()
        self.regions = RegionProfile() if self.conditions or region is not None else None

    def watch(self, model: str, text: list[Piece], rows: list[Figures]) -> None:
        values = [row["surprisal"] for row in rows]
        if not self.stimuli.grouped:
            words = [row["word"].strip() or "␣" for row in rows]
            return self.words.add(model, f"line {text[0].number}", words, values)
        self.words.add(model, self.stimuli.name(text[0]), [piece.text for piece in text], values)
        if self.regions and self.regions.legible:
            conditions = {", ".join(piece.cells[at] for at in self.conditions) for piece in text}
            where = f"{self.stimuli.where} {text[0].line}: {self.stimuli.name(text[0])}"
            require(len(conditions) == 1, f"{where} is in several conditions. Add their column to --group.")
            names = [str(n) if self.region is None else piece.cells[self.region] for n, piece in enumerate(text, 1)]
            self.regions.add(model, conditions.pop(), names, values, tuple(text[0].cells[at] for at in self.items))

    def write(self, measure: str) -> None:
        require(self.words.panels, "The input has no word to plot.")
        profile = self.regions if self.regions and self.regions.legible else self.words
        if self.regions and profile is self.words:
            warn("There are too many conditions or regions for one figure, so it is drawn word by word.")
        if profile is self.words and self.words.cut:
            warn(f"The figure has room for the first {len(self.words.panels)} panels of words alone.")
        with plots.style(), replacing(self.path) as file:
            file.write(plots.render(profile.figure(measure), self.kind, dpi=300))
        items = " and ".join(self.stimuli.header[at] for at in self.items)
        bars = f" Bars are 95% intervals of the mean over {items}." * bool(items and profile is self.regions)
        log.info(printable(f"The figure is in {self.path}.{bars}"))
