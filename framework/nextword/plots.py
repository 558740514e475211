"""One look for every figure, and users' words as plain text in it."""

import io
import warnings
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib import font_manager, ticker
from matplotlib.figure import Figure
from matplotlib.text import Text

from nextword.contracts import Chart
from nextword.data.tokenizers import UNSPACED
from nextword.diagnostics import warn
from nextword.errors import printable

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#888888"]
DASHES = ["-", "--", ":", "-."]
CHINESE_FONTS = ("Noto Sans CJK", "Source Han Sans", "WenQuanYi", "PingFang", "Hiragino Sans GB", "Microsoft YaHei")


def style() -> AbstractContextManager[None]:
    """Figures are made and saved within this, which leaves the caller's own settings alone."""
    chinese = sorted(name for name in font_manager.get_font_names() if name.startswith(CHINESE_FONTS))
    settings: Any = {
        "font.family": ["DejaVu Sans", *chinese[:1], "sans-serif"],
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "svg.fonttype": "none",  # so that the viewer's fonts draw the text, in any script
    }
    return matplotlib.rc_context(settings)


def canvas(width: float = 5.5, height: float = 3.6, **grid: Any) -> tuple[Figure, Any]:
    """A figure of this size in inches, and its axes."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(**grid)


def plain(text: str, longest: int = 48) -> str:
    """Between two dollar signs, matplotlib would read a formula."""
    return printable(text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def draw(chart: Chart, kinds: int = 1) -> Figure:
    """Each `kinds` lines in turn share a colour, and differ in their dashes."""
    figure, axes = canvas(6.4 if len(chart.lines) > 1 else 5.5)
    handles = {}
    for index, (label, (xs, ys)) in enumerate(chart.lines.items()):
        colour, kind = divmod(index, kinds)
        dashes = DASHES[(kind + kinds * (colour // len(COLOURS))) % len(DASHES)]
        marker = "o" if len(xs) < 20 else ""
        if xs:
            (handles[label],) = axes.plot(xs, ys, dashes, color=COLOURS[colour % len(COLOURS)], marker=marker, ms=3)
        if xs and label in chart.bands:
            axes.fill_between(xs, *chart.bands[label], color=COLOURS[colour % len(COLOURS)], alpha=0.2, linewidth=0)
    axes.set(xlabel=plain(chart.x), ylabel=plain(chart.y))
    axes.grid(alpha=0.25)
    if chart.log_x:
        axes.set_xscale("log", nonpositive="mask")
        large = axes.get_xlim()[1] > 1e5
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep="") if large else ticker.StrMethodFormatter("{x:,g}"))
        if large and axes.get_xlim()[1] < 10 * axes.get_xlim()[0]:  # there may be no power of ten to label
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
    if chart.log_y and any(y and y > 0 for _, ys in chart.lines.values() for y in ys):
        axes.set_yscale("log", nonpositive="mask")
    if len(chart.lines) > 1:
        figure.legend(list(handles.values()), [plain(label, 36) for label in handles], loc="outside right upper")
    return figure


def render(figure: Figure, kind: str, dpi: int = 130) -> bytes:
    """The figure as a "png", "pdf" or "svg" file."""
    # Publishers ask for TrueType in a PDF, but Chinese fonts mostly cannot be embedded as that.
    chinese = kind == "pdf" and any(UNSPACED.search(text.get_text()) for text in figure.findobj(Text))
    with warnings.catch_warnings(record=True) as caught, matplotlib.rc_context({"pdf.fonttype": 3 if chinese else 42}):
        warnings.simplefilter("always")
        figure.savefig(file := io.BytesIO(), format=kind, dpi=dpi)
    if kind != "svg" and any("missing from font" in str(warning.message) for warning in caught):
        warn(
            "No installed font has all these characters, so PNG and PDF figures show boxes. "
            "Install Noto Sans CJK, or use SVG, which your viewer's fonts draw."
        )
    return file.getvalue()
