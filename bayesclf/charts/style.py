"""Figures, colours, labels and legends, shared by every plot. Sizes are in inches, and text widths in characters."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure
    from matplotlib.artist import Artist
    from matplotlib.axis import Axis
    from matplotlib.container import Container

# Aliases are evaluated lazily, so `inspect.signature` of a plot function works without importing matplotlib.
type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure
type AxesLabels = tuple[str, object, object]  # the title, the x label and the y label
type LegendEntry = tuple[Sequence[Artist], object]  # the artists that are overlaid in a legend key, and its label

REFERENCE_LINE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": (0, (2, 3)), "zorder": 0}

# The colour-blind-safe palette of Okabe and Ito. Line styles and markers also vary, for greyscale printing.
_COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9"]
_LINE_STYLES: list[Any] = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]
_MARKERS = "o^sDvP*X<>"
_USE_PYPLOT = ContextVar("use_pyplot", default=True)


def get_color(series_index: int) -> str:
    """Return the colour of a series."""
    return _COLORS[series_index % len(_COLORS)]


def get_line_style(series_index: int) -> Any:
    """Return the line style of a series."""
    return _LINE_STYLES[series_index % len(_LINE_STYLES)]


def get_marker(series_index: int) -> str:
    """Return the marker of a series."""
    return _MARKERS[series_index % len(_MARKERS)]


def format_label(text: object, width: int = 60, max_lines: int = 3) -> str:
    r"""Wrap each paragraph of `text`, elide its middle if it exceeds `max_lines`, and escape mathtext.

    Examples
    --------
    >>> print(format_label("$x_1$"))
    \$x_1\$
    """
    all_lines = []
    for paragraph in str(text).split("\n"):
        lines = textwrap.wrap(paragraph, width) or [""]
        if len(lines) > max_lines == 1:
            lines = [f"{paragraph[: width // 2]}…{paragraph[1 - width // 2 :]}"]
        elif len(lines) > max_lines:
            lines = [*lines[: max_lines - 1], "…" + paragraph[1 - width :]]
        all_lines += lines
    return "\n".join(all_lines).replace("$", r"\$")


@contextmanager
def disable_pyplot() -> Iterator[None]:
    """Create figures without registering them in pyplot, so that no window or notebook shows them."""
    with _USE_PYPLOT.set(False):
        yield


def create_figure(size: tuple[float, float]) -> Figure:
    """Return a new figure of `size`, with constrained layout."""
    if not _USE_PYPLOT.get():
        import matplotlib.figure

        return matplotlib.figure.Figure(size, layout="constrained")
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def prepare_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return `ax`, or the axes of a new figure of `size`, without the top and right spines."""
    ax = create_figure(size).subplots() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def set_labels(ax: Axes, title: str, x_label: object, y_label: object) -> None:
    """Set the title and the axis labels, wrapped and escaped."""
    ax.set_title(format_label(title, 58), fontsize=10, loc="left")
    ax.set_xlabel(format_label(x_label, 60, 2))
    ax.set_ylabel(format_label(y_label, 45, 2))


def format_feature_axis(axis: Axis, temporal_type: str | None) -> None:
    """Give the axis of a numeric feature a few short tick labels, or dates if `temporal_type` is "dates"."""
    from matplotlib import dates, ticker

    if temporal_type == "dates":  # encoded as days since 1970, which is also matplotlib's epoch
        locator = dates.AutoDateLocator(minticks=2, maxticks=6)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return
    low, high = axis.get_view_interval()
    magnitude = max(abs(low), abs(high))
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    if 1e4 <= magnitude < 1e15 and high - low > magnitude / 100:
        unit, suffix = next(pair for pair in [(1e9, "bn"), (1e6, "m"), (1e3, "k")] if magnitude >= 2 * pair[0])
        axis.set_major_formatter(lambda value, _: f"{value / unit:,g}{suffix}" if value else "0")


def get_legend_entries(ax: Axes) -> list[Container]:
    """Return the entries that `extend_legend` has added to `ax`. Their number is the index of the next series."""
    from matplotlib.container import Container

    return [container for container in ax.containers if type(container) is Container]  # not bars or error bars


def extend_legend(ax: Axes, new_entries: Sequence[LegendEntry]) -> None:
    """Add entries to a legend below `ax`, where it hides no data.

    Each entry is registered as a matplotlib `Container` of `ax`, so a later plot on the same axes keeps it.
    """
    from matplotlib.container import Container
    from matplotlib.transforms import ScaledTranslation

    for artists, label in new_entries:
        ax.add_container(Container(artists)).set_label(str(label))
    entries = get_legend_entries(ax)
    column_count = 2 if len(entries) > 3 else 1
    offset_points = 46 + 12 * ax.get_xlabel().count("\n")  # clears the tick labels and each line of the x label
    legend = ax.legend(
        entries,
        ["placeholder"] * len(entries),  # replaced below, since matplotlib skips a label that starts with "_"
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -offset_points / 72, ax.figure.dpi_scale_trans),
        ncols=column_count,
        frameon=False,
        fontsize=8,
        handlelength=3,
        borderaxespad=0,
    )
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set_text(format_label(entry.get_label(), 64 // column_count, 2))
