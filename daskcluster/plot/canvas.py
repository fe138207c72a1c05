"""What every plot starts from."""

from typing import Any

from daskcluster.extras import require


def axes(ax: Any = None, **subplot: Any) -> Any:
    """The caller's axes, or new ones."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plotting").subplots(layout="constrained", subplot_kw=subplot)[1]
