"""ln B of each model against the Jeffreys scale."""

import numpy as np
from matplotlib.axes import Axes

from bmc_pymc.errors import BMCError
from bmc_pymc.plots import style
from bmc_pymc.plots.text import PLAIN
from bmc_pymc.results.comparison import JEFFREYS, Comparison

_MODELS_SHOWN = 40


def plot_bayes_factors(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each model's ln Z less the reference's, with its error and the Jeffreys thresholds.

    Of more than 40 models, the 40 with the highest ln Z are drawn.
    """
    if not isinstance(comparison, Comparison):
        raise BMCError(f"comparison is a {type(comparison).__name__}. Pass what bmc.compare returns.")
    table, count = comparison.table, len(comparison.models)
    if count > _MODELS_SHOWN:
        table = table.nlargest(_MODELS_SHOWN, "delta_log_z")
    ax = style.axes(ax, height=1.0 + 0.15 * max(len(table), 3))
    rows = np.arange(len(table))
    ax.errorbar(
        table["delta_log_z"],
        rows,
        xerr=table["error"],
        fmt="o",
        ms=2.5,
        capsize=2.5,
        mew=0.6,
        lw=1,
        color=style.BLUE,
    )
    names = style.short_names(comparison.models)
    ax.set_yticks(rows, [names[name] for name in table.index], **PLAIN)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92", lw=0.5)
    ax.axvline(0, color="black", lw=0.8, zorder=1)

    low, high = ax.get_xlim()
    lines = {}
    for (grade, start), dashes in zip(JEFFREYS.items(), (":", "--", "-"), strict=True):
        for side in (-start, start):
            lines[grade] = ax.axvline(side, color=style.GREY, ls=dashes, lw=0.6, zorder=1)
    ax.set_xlim(min(low, -1.2), max(high, 1.2))
    style.legend(ax, lines)
    style.label_axes(
        ax,
        x=f"ln B against {names[comparison.reference]}",
        y="model" if count == len(table) else f"the best {len(table)} of {count:,} models",
    )
    if max(map(len, names.values())) > 12:
        # Long names push the axes to the right, and a centred label off the figure.
        ax.xaxis.label.set(x=1, ha="right")
    return ax
