"""A picture of a clustering of any size: a map for a cube, and binned points otherwise."""

import heapq
import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from daskcluster.base import NONE, check, either, integer, one_of
from daskcluster.binning import bin_map, bin_points, extent_of, feature_pair, principal_plane
from daskcluster.engine.blocks import MISSING, NOISE, Reader
from daskcluster.engine.rows import Rows
from daskcluster.extras import require
from daskcluster.plot.canvas import axes
from daskcluster.storage.data import Data
from daskcluster.storage.frame import Frame
from daskcluster.storage.opening import checked_labels, open_labels, open_source
from daskcluster.summary import cluster_sizes

_MAP_PIXELS = 800
_NAMED = 18
_STRIPES = 75
_FEW_ROWS = 20_000
_NOISE_COLOR = (0.72, 0.72, 0.72)


def clusters(
    X: Any,
    labels: Any,
    *,
    kind: Literal["auto", "map", "points"] = "auto",
    bins: int | None = None,
    extent: tuple[float, float, float, float] | None = None,
    layer: int = 0,
    legend: bool = True,
    ax: Any = None,
    storage_options: dict | None = None,
) -> Any:
    """Draw every row in its cluster's colour, with the clusters' sizes, and return the axes.

    A pixel takes the label of one of its rows, drawn evenly, and for points is paler where rows are few. Noise is
    grey, and skipped rows are left blank. A map reads only the labels. Points take two passes over `X`, and with
    more than two features a third, to find the principal plane of a sample.

    Parameters
    ----------
    X : anything that `open_data` takes, or None for a map
    labels : per-row result, or the path of a written result
    kind : {"auto", "map", "points"}
        By default, a map if the labels have two dimensions or more.
    bins : int, optional
        Pixels along the longer side. By default it grows with the rows, to 800.
    extent : (left, right, bottom, top), optional
        The part of the plane to show points in. By default, all of it.
    layer : int
        Which map to draw, in C order, if the labels have axes before the last two.
    legend : bool
        List the largest clusters with their sizes.
    ax : Matplotlib axes, optional
    storage_options : dict, optional
        Passed to fsspec for a URL.
    """
    check("kind", kind, one_of("auto", "map", "points"))
    check("bins", bins, either(NONE, integer(1)))
    check("layer", layer, integer(0))
    data = X if X is None or isinstance(X, Data) else Data(open_source(X, None, storage_options))
    if data is not None:
        storage_options = storage_options or data.storage_options
        data = replace(data, skip_missing=True, storage_options=storage_options).reserving(labels)
    if data is not None and data.has_column(labels):
        field, frame = checked_labels(data.per_row(labels)), Frame()
    else:
        field, frame = open_labels(labels, storage_options)
    is_map = kind == "map" or (kind == "auto" and len(field.shape) > 1)
    if is_map and (len(field.shape) < 2 or extent is not None):
        raise ValueError(f"a map needs labels of two dimensions and takes no extent; these have shape {field.shape}")
    if layer >= (n_layers := math.prod(field.shape[:-2]) if is_map else 1):
        raise ValueError(f"layer is {layer}, but there are only {n_layers}, counted from 0")
    if not is_map and data is None:
        raise ValueError("points are drawn from the data that was clustered: give it as X (--data)")
    require("matplotlib", "plotting")
    sizes = cluster_sizes(field, storage_options=storage_options)
    palette = _Palette(sizes)
    if is_map:
        ax = _draw_map(Rows(Reader({"labels": field})), frame, layer, bins or _MAP_PIXELS, palette, ax)
    else:
        assert data is not None
        ax = _draw_points(data, data.rows(labels=labels), bins, extent, palette, ax)
    shown = f"; layer {layer} of {n_layers:,}" if n_layers > 1 else ""
    ax.set_title(
        f"{palette.n_clusters:,} cluster{'s' * (palette.n_clusters != 1)}, {sum(sizes.values()):,} rows{shown}"
    )
    if legend:
        _add_legend(ax, sizes, palette)
    return ax


def cluster_colors(labels: Any, *, storage_options: dict | None = None) -> dict[int, tuple[float, ...]]:
    """The RGBA colour that `clusters` gives each cluster, for plots of your own to match.

    >>> list(cluster_colors([1, 1, 0, -1]))
    [0, 1]
    """
    sizes = cluster_sizes(labels, storage_options=storage_options)
    found = [label for label in sizes if label >= 0]
    return dict(zip(found, map(tuple, _Palette(sizes)(np.array(found, np.int64)).tolist()), strict=True))


class _Palette:
    """The largest clusters have a colour each. Any others share darker ones."""

    def __init__(self, sizes: dict[int, int]) -> None:
        maps = require("matplotlib", "plotting").colormaps
        paired = np.delete(np.array(maps["tab20"].colors), [14, 15], axis=0)  # grey is for noise
        self.n_clusters = sum(label >= 0 for label in sizes)
        self.named = heapq.nlargest(_NAMED, (label for label in sizes if label >= 0), key=sizes.__getitem__)
        self._own, self._shared = np.vstack([paired[::2], paired[1::2]]), np.array(maps["tab20b"].colors)

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        """RGBA."""
        colors = self._shared[labels * 7 % len(self._shared)]  # neighbouring labels get unlike hues
        for label, color in zip(self.named, self._own, strict=False):
            colors[labels == label] = color
        colors[labels == NOISE] = _NOISE_COLOR
        return np.concatenate([colors, (labels != MISSING)[..., None]], axis=-1)


def _draw_map(rows: Rows, frame: Frame, layer: int, bins: int, palette: _Palette, ax: Any) -> Any:
    n_down, n_across = rows.shape[-2:]
    step = max(n_down / bins, n_across / bins, 1)
    pixels = bin_map(rows, layer, (max(round(n_down / step), 1), max(round(n_across / step), 1)))
    down, across = frame.names(len(rows.shape))[-2:]
    (left, right), (first, last) = _ends(frame, across, n_across), _ends(frame, down, n_down)
    ax = axes(ax)
    ax.imshow(palette(pixels.labels), extent=(left, right, last, first), origin="upper", interpolation="nearest")
    ax.set_xlim(sorted((left, right)))
    if _is_even(frame.coords.get(down)):  # north is up, whichever way the rows run
        ax.set_ylim(sorted((first, last)))
    ax.locator_params(axis="x", nbins=4)
    ax.ticklabel_format(style="plain", useOffset=False)
    _name_axes(ax, across, down)
    return ax


def _is_even(coord: Any) -> bool:
    if coord is None or coord.dtype.kind not in "iuf" or coord.ndim != 1 or len(coord) < 2:
        return False
    steps = np.diff(np.asarray(coord, np.float64))
    return bool(steps[0] and np.allclose(steps, steps[0], rtol=0.05, atol=0))


def _ends(frame: Frame, dim: str, length: int) -> tuple[float, float]:
    """The outer edges of the first and last cells: in coordinates if those are evenly spaced, else in positions."""
    if not _is_even(coord := frame.coords.get(dim)):
        return -0.5, length - 0.5
    first, last = np.asarray(coord, np.float64)[[0, -1]]
    half = (last - first) / (length - 1) / 2
    return first - half, last + half


def _draw_points(data: Data, rows: Rows, bins: int | None, extent: Any, palette: _Palette, ax: Any) -> Any:
    names = list(data.feature_names or (f"feature {i}" for i in range(data.n_features)))
    place: Any
    if len(names) > 2:
        place = principal_plane(rows, data.standardize)
        names = [f"principal component {i} ({share:.0%} of variance)" for i, share in enumerate(place.shares, 1)]
    elif len(names) == 1:
        place, names = partial(feature_pair, 0, None), [names[0], "cluster"]
    elif names[0].lower().startswith("lat") and names[1].lower().startswith(("lon", "lng")):
        place, names = partial(feature_pair, 1, 0), names[::-1]
    else:
        place = partial(feature_pair, 0, 1)
    box = _padded(extent_of(rows, place)) if extent is None else _checked(extent)
    width, height = np.diff(box)[:, 0]
    # Distances look right only at one scale, unless that would leave a sliver.
    to_scale = data.n_features > 1 and 0.25 < height / width < 4
    tall = height / width if to_scale else 0.75
    bins = bins or int(np.clip(2 * math.sqrt(rows.n_rows), 100, _MAP_PIXELS))
    shape = (max(round(bins * min(tall, 1)), 1), max(round(bins / max(tall, 1)), 1))
    if data.n_features == 1:  # or each cluster would be a hairline
        shape = (min(shape[0], _STRIPES), shape[1])
    pixels = bin_points(rows, place, box, shape)
    image = palette(pixels.labels)
    if rows.n_rows > _FEW_ROWS and pixels.counts.any():
        dense = np.quantile(pixels.counts[pixels.counts > 0], 0.75)
        image[..., 3] *= 0.45 + 0.55 * np.minimum(np.log1p(pixels.counts) / np.log1p(dense), 1)
    ax = axes(ax)
    ax.imshow(image, extent=box.ravel(), origin="lower", interpolation="antialiased", aspect=1 if to_scale else "auto")
    _name_axes(ax, *names)
    return ax


def _padded(box: np.ndarray) -> np.ndarray:
    spans = np.diff(box)
    return box + [-1, 1] * np.where(spans > 0, 0.02 * spans, np.maximum(1e-6 * abs(box[:, :1]), 0.5))


def _checked(extent: Any) -> np.ndarray:
    box = np.array(extent, np.float64)
    if box.shape != (4,) or not np.isfinite(box).all() or (np.diff(box.reshape(2, 2)) <= 0).any():
        raise ValueError(f"extent must be (left, right, bottom, top), with each pair rising, not {extent!r}")
    return box.reshape(2, 2)


def _name_axes(ax: Any, across: str, up: str) -> None:
    """Names come from the caller's files, and a dollar sign in one is no formula."""
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)


def _add_legend(ax: Any, sizes: dict[int, int], palette: _Palette) -> None:
    patch, total = require("matplotlib.patches", "plotting").Patch, sum(sizes.values())
    entries = [(str(label), sizes[label], palette(np.array([label]))[0]) for label in palette.named]
    if others := palette.n_clusters - len(palette.named):
        rest = sum(size for label, size in sizes.items() if label >= 0) - sum(size for _, size, _ in entries)
        entries.append((f"{others:,} more", rest, "none"))
    entries += [("noise", sizes.get(NOISE, 0), _NOISE_COLOR), ("skipped", sizes.get(MISSING, 0), "none")]
    handles = [
        patch(facecolor=color, label=f"{name}: {size:,} ({size / total:.1%})") for name, size, color in entries if size
    ]
    style = {"frameon": False, "fontsize": "small", "labelspacing": 0.25, "handlelength": 1}
    ax.legend(handles=handles, title="cluster: rows", loc="center left", bbox_to_anchor=(1.01, 0.5), **style)
