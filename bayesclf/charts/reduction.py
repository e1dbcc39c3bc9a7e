"""The chart of predictive performance against the size of a submodel."""

import pandas as pd

from . import style
from .style import Axes


def draw_reduction_path(ax: Axes | None, path: pd.DataFrame, selected_size: int) -> Axes:
    """Draw the columns `elpd_diff` and `se_diff` of `path` against its index, with the `term` of each size."""
    ax = style.prepare_axes(ax, (max(7.0, 2 + 0.25 * len(path)), 4.8))
    ax.axhline(0, label="Reference model", **style.REFERENCE_LINE)
    ax.errorbar(path.index, path["elpd_diff"], path["se_diff"], fmt="o-", color=style.get_color(0), label="± 1 SE")
    selected_value = path.at[selected_size, "elpd_diff"]
    ax.plot(selected_size, selected_value, "o", color=style.get_color(1), markersize=10, zorder=3, label="Selected")
    labels = [
        style.format_label(f"{size}: {term}" if term != "" else size, 28, 1) for size, term in path["term"].items()
    ]
    ax.set_xticks(path.index, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    style.set_labels(ax, "Cross-validated search path", "Size and entering term", "elpd minus that of the reference")
    ax.legend(loc="lower right")
    return ax
