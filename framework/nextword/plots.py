"""Gives every figure the same look, and keeps users' words from being read as markup."""

import io
import warnings
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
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
    """Return the context in which to make and save figures. It leaves the caller's matplotlib settings unchanged."""
    chinese_fonts = sorted(name for name in font_manager.get_font_names() if name.startswith(CHINESE_FONTS))
    return matplotlib.rc_context(
        {
            "font.family": ["DejaVu Sans", *chinese_fonts[:1], "sans-serif"],
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "svg.fonttype": "none",  # so that the viewer's fonts draw the text, in any script
        }
    )


def canvas(width: float = 5.5, height: float = 3.6, **grid: Any) -> tuple[Figure, Any]:
    """Return a figure of this size in inches, and the axes or array of axes that `figure.subplots(**grid)` gives."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(**grid)


def plain(text: str, longest: int = 48) -> str:
    """Make users' text safe as a label: shorten it, and escape dollar signs, which would begin a formula."""
    if len(text) > longest:
        text = text[: longest - 1] + "…"
    return printable(text).replace("$", r"\$")


def draw(chart: Chart, kinds: int = 1) -> Figure:
    """Draw a line chart. Each run of `kinds` lines shares a colour, and differs in its dashes."""
    has_legend = len(chart.lines) > 1
    figure, axes = canvas(6.4 if has_legend else 5.5)
    handles = {}
    for index, (label, (xs, ys)) in enumerate(chart.lines.items()):
        if not xs:
            continue
        run, kind = divmod(index, kinds)
        repeat, colour_index = divmod(run, len(COLOURS))  # when the colours repeat, the dashes change
        colour = COLOURS[colour_index]
        dashes = DASHES[(kind + kinds * repeat) % len(DASHES)]
        marker = "o" if len(xs) < 20 else ""
        (handles[label],) = axes.plot(xs, ys, dashes, color=colour, marker=marker, markersize=3)
        if label in chart.bands:
            axes.fill_between(xs, *chart.bands[label], color=colour, alpha=0.2, linewidth=0)
    axes.set(xlabel=plain(chart.x), ylabel=plain(chart.y))
    axes.grid(alpha=0.25)
    if chart.log_x:
        _use_log_x(axes)
    if chart.log_y and any(y and y > 0 for _, ys in chart.lines.values() for y in ys):
        axes.set_yscale("log", nonpositive="mask")
    if has_legend:
        figure.legend(handles.values(), [plain(label, 36) for label in handles], loc="outside right upper")
    return figure


def _use_log_x(axes: Axes) -> None:
    """Make the x axis logarithmic, with labels such as 1,000 or 10M."""
    axes.set_xscale("log", nonpositive="mask")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep="") if high > 1e5 else "{x:,g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if high < 10 * low:  # there may be no power of ten to label
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5], integer=low > 0.5))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    elif high < 200 * low:
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))


def render(figure: Figure, kind: str, dpi: int = 130) -> bytes:
    """Return the figure as the contents of a "png", "pdf" or "svg" file."""
    # Publishers ask for TrueType fonts (type 42) in a PDF, but most Chinese fonts can only be embedded as type 3.
    has_chinese = kind == "pdf" and any(UNSPACED.search(text.get_text()) for text in figure.findobj(Text))
    file = io.BytesIO()
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        matplotlib.rc_context({"pdf.fonttype": 3 if has_chinese else 42}),
    ):
        figure.savefig(file, format=kind, dpi=dpi, metadata={"Creator": "nextword"})
    if kind != "svg" and any("missing from font" in str(warning.message) for warning in caught):
        warn(
            "No installed font has all these characters, so PNG and PDF figures show boxes. "
            "Install Noto Sans CJK, or use SVG, which is drawn with your viewer's fonts."
        )
    return file.getvalue()
