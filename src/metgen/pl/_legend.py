"""Telling many categories apart."""

import math
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

_MARKERS = "os^DvP*X<>"


def style(i: int) -> dict[str, Any]:
    """The colour and marker of category `i`. The eye separates about ten colours, so shapes do the rest."""
    return {"color": f"C{i % 10}", "marker": _MARKERS[i // 10 % len(_MARKERS)]}


def legend(ax: Axes, names: Iterable[object]) -> None:
    """Name the categories, to the right of the axes and exactly as they are spelled."""
    labels = [str(name) for name in names]
    handles = [Line2D([], [], linestyle="", **style(i)) for i in range(len(labels))]
    columns = max(math.ceil(len(labels) / 24), 1)
    box = ax.legend(
        handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, ncols=columns, fontsize=8
    )
    for text in box.get_texts():
        text.set_parse_math(False)
