"""What every plot shares."""

import matplotlib.pyplot as plt
import scanpy as sc
from matplotlib.axes import Axes


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The caller's axes, or those of a new figure of this size in inches."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def finish(ax: Axes, show: bool | None) -> Axes | None:
    """Show the figure or return its axes, as scanpy does: `None` follows `sc.settings.autoshow`."""
    if not (sc.settings.autoshow if show is None else show):
        return ax
    plt.show()
    return None
