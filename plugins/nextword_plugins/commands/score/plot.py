"""The figure of `score --plot`."""

import re
from collections.abc import Sequence
from pathlib import Path

from nextword import plots
from nextword.data.columns import key
from nextword.data.stimuli import Piece, Stimuli, listed
from nextword.diagnostics import inform, warn
from nextword.errors import require
from nextword.files import file_named, replacing
from nextword.report.profiles import RegionProfile
from nextword.surprisal.measures import Figures
from nextword_plugins.commands.score.word_profile import WordProfile
from nextword_plugins.names import names_only, tell_apart
from nextword_plugins.texts import column_index

CREATOR = rb"Creator(\0| \()nextword|<dc:title>nextword<"  # as a PNG, a PDF and an SVG file record it
REGION_COLUMNS = ("regionname", "region", "regionnumber")  # the first that the table has names the regions


class Plot:
    """Draws surprisal by region where the rows are grouped by item and condition, and otherwise word by word."""

    def __init__(
        self, path: str, stimuli: Stimuli, conditions: str | None, region: str | None, models: Sequence[str] = ()
    ) -> None:
        """`conditions` and `region` are the values of --condition and --region, and `models` those of --models."""
        self.path = file_named(path, "--plot")
        self.format = self.path.suffix.lower()[1:]
        require(self.format in ("pdf", "svg", "png"), f"--plot takes a .pdf, .svg or .png file, not {path}.")
        earlier = self.path.read_bytes() if self.path.is_file() else b""
        require(
            not earlier or re.search(CREATOR, earlier),
            f"--plot {path} would overwrite a file that is no figure of nextword. Choose another name, or delete it.",
        )
        self.titles = dict(zip(models, tell_apart(names_only(models), list(map(Path, models))), strict=True))
        self.stimuli = stimuli
        self.words = WordProfile()
        self.regions = None
        if not stimuli.grouped:
            return

        # The attributes below hold indices of columns.
        names = [*map(key, stimuli.header)]
        group = stimuli.group
        not_items = [column for column in group if not names[column].startswith("item")]
        self.conditions = [column_index(stimuli.header, name, "--condition") for name in listed(conditions)]
        if not self.conditions and len(group) > 1:
            self.conditions = [column for column in group if names[column].startswith("cond")]
            if not self.conditions:  # all but the item, which is the first if no name says so
                self.conditions = group[1:] if not_items == group else not_items
        remaining = [column for column in group if column not in self.conditions]
        self.items = [column for column in remaining if column not in not_items] or remaining[:1]
        usual_regions = [names.index(name) for name in REGION_COLUMNS if name in names] + stimuli.order[-1:]
        self.region = column_index(stimuli.header, region, "--region") if region else next(iter(usual_regions), None)
        if self.conditions or region:
            self.regions = RegionProfile()

    def add(self, model: str, text: list[Piece], rows: list[Figures]) -> None:
        """Take in a text that a model has scored."""
        name, method = re.fullmatch(r"(?s)(.*?)( \(pseudo-[^()]*\))?", model).groups("")  # type: ignore[union-attr]
        model = self.titles.get(name, name) + method  # a figure is for sharing, so it names no folders
        values = [row["surprisal"] for row in rows]
        first = text[0]
        if not self.stimuli.grouped:
            words = [row["word"].strip() or "␣" for row in rows]
            self.words.add(model, f"line {first.number}", words, values)
            return
        title = self.stimuli.name(first)
        self.words.add(model, title, [piece.text for piece in text], values)
        if self.regions and self.regions.legible:
            condition, *others = {", ".join(piece.cells[column] for column in self.conditions) for piece in text}
            where = f"{self.stimuli.where} {first.line}"
            require(not others, f"{where}: {title} is in several conditions. Add their column to --group.")
            names = [str(n) if self.region is None else piece.cells[self.region] for n, piece in enumerate(text, 1)]
            item = tuple(first.cells[column] for column in self.items)
            self.regions.add(model, condition, names, values, item)

    def write(self, measure: str) -> None:
        """Write the figure, with `measure` as the label of its y axis."""
        require(self.words.panels, "The input has no word to plot.")
        profile: RegionProfile | WordProfile = self.words
        message = f"The figure is in {self.path}."
        if self.regions and self.regions.legible:
            profile = self.regions
            if items := " and ".join(self.stimuli.header[column] for column in self.items):
                message += f" Bars are 95% intervals of the mean over {items}."
        else:
            if self.regions:
                warn("There are too many conditions or regions for one figure, so it is drawn word by word.")
            if self.words.cut:
                warn(f"The figure has room for only the first {len(self.words.panels)} panels of words.")
        with plots.style(), replacing(self.path) as file:
            file.write(plots.render(profile.figure(measure), self.format, dpi=300))
        inform(message)
