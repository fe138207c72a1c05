"""Every row counted into the pixels of a picture, in memory that depends on the pixels alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskcluster.engine.blocks import MISSING, Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import sample
from daskcluster.kernels.draws import Draws

_DRAWS = Draws((0,)).step("picture")
_SAMPLE_VALUES = 2**19
_PIXEL_BYTES = 5 * 16  # a few partial results
_LOW_BITS = 32


class Pixels(NamedTuple):
    """Both are `(height, width)`."""

    counts: np.ndarray
    labels: np.ndarray
    """That of one of the pixel's rows, drawn evenly, so that clusters show in proportion. `MISSING` if none."""


@dataclass(frozen=True)
class Projection:
    """From features to a plane."""

    center: np.ndarray
    directions: np.ndarray
    """`(features, 2)`."""
    shares: np.ndarray
    """Of the variance, along each direction."""

    def __call__(self, block: Block) -> np.ndarray:
        return ((block.values - self.center) @ self.directions).T


def principal_plane(rows: Rows, standardize: bool) -> Projection:
    """The first two principal components of a sample, whose size depends on the data's shape alone."""
    values = sample(rows, max(_SAMPLE_VALUES // rows.n_features, 256), _DRAWS.step("sample")).values.astype(np.float64)
    center, scale = values.mean(axis=0), values.std(axis=0) if standardize else np.ones(rows.n_features)
    scale[scale == 0] = 1
    values = (values - center) / scale
    _, spread, directions = np.linalg.svd(np.vstack([values, np.zeros_like(center)]), full_matrices=False)
    # The sign is arbitrary, so fix it.
    directions = directions[:2] * np.sign(directions[[0, 1], abs(directions[:2]).argmax(axis=1)])[:, None]
    return Projection(center, (directions / scale).T, spread[:2] ** 2 / ((spread**2).sum() or 1))


def feature_pair(first: int, second: int | None, block: Block) -> np.ndarray:
    """Two features or, without a second, one against the label."""
    other = block.extras["labels"] if second is None else block.values[:, second]
    return np.array([block.values[:, first], other], np.float64)


def extent_of(rows: Rows, place: Callable[[Block], np.ndarray]) -> np.ndarray:
    """`[[left, right], [bottom, top]]`, of the labelled rows."""
    extent = rows.reduce("picture-extent", _block_extent, _wider, place)
    if not np.isfinite(extent).all():
        raise ValueError("no row has both a label and finite features, so there is nothing to draw")
    return extent


def _block_extent(block: Block, place: Callable) -> np.ndarray:
    points, shown = place(block), block.extras["labels"] != MISSING
    return np.column_stack([points.min(1, initial=np.inf, where=shown), points.max(1, initial=-np.inf, where=shown)])


def _wider(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.column_stack([np.minimum(a[:, 0], b[:, 0]), np.maximum(a[:, 1], b[:, 1])])


def bin_points(rows: Rows, place: Callable[[Block], np.ndarray], extent: np.ndarray, shape: tuple[int, int]) -> Pixels:
    """One pass over rows that have the extra `labels`. Those outside `extent` are left out."""
    return _bin(rows, _point_pixels, shape, place, extent)


def bin_map(rows: Rows, layer: int, shape: tuple[int, int]) -> Pixels:
    """One pass over labels whose last two axes are a map. `layer` counts maps along any other axes."""
    return _bin(rows, _map_pixels, shape, layer)


def _point_pixels(block: Block, shape: tuple[int, int], place: Callable, extent: np.ndarray) -> np.ndarray:
    across, up = shares = (place(block) - extent[:, :1]) / np.diff(extent)
    inside = ((shares >= 0) & (shares <= 1)).all(axis=0)
    height, width = shape
    pixels = np.minimum(up * height, height - 1) // 1 * width + np.minimum(across * width, width - 1) // 1
    return np.where(inside, pixels, -1).astype(np.int64)


def _map_pixels(block: Block, shape: tuple[int, int], layer: int) -> np.ndarray:
    (height, width), (n_down, n_across) = shape, block.samples[-2:]
    down, across = np.divmod(block.indices - layer * n_down * n_across, n_across)
    return np.where((down >= 0) & (down < n_down), down * height // n_down * width + across * width // n_across, -1)


def _bin(rows: Rows, pixels_of: Callable[..., np.ndarray], shape: tuple[int, int], *args: Any) -> Pixels:
    memory = _PIXEL_BYTES * math.prod(shape) + 64 * rows.block_rows
    counts, drawn = rows.reduce("bin-rows", _bin_block, _merge, pixels_of, shape, args, memory=memory)
    labels = np.where(counts > 0, (drawn & (2**_LOW_BITS - 1)) + MISSING, MISSING)
    return Pixels(counts.reshape(shape), labels.reshape(shape))


def _bin_block(block: Block, pixels_of: Callable, shape: tuple[int, int], args: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ticket is a draw above its label, so a pixel's highest ticket is the same under any chunking."""
    labels, pixels = block.extras["labels"].astype(np.int64), pixels_of(block, shape, *args)
    shown = (pixels >= 0) & (labels > MISSING)
    draws = (_DRAWS.uniform(block.indices[shown]) * 2**31).astype(np.int64)
    drawn = np.zeros(math.prod(shape), np.int64)
    np.maximum.at(drawn, pixels[shown], (draws << _LOW_BITS) + labels[shown] - MISSING)
    return np.bincount(pixels[shown], minlength=len(drawn)), drawn


def _merge(a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return a[0] + b[0], np.maximum(a[1], b[1])
