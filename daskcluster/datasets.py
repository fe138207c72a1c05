"""Lazy test data of any size. A row depends on the seed and its index, and not on the chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskcluster.base import check, draws_from, integer
from daskcluster.engine.grid import Region, regular_edges
from daskcluster.engine.lazy import from_regions
from daskcluster.kernels.draws import Draws

_PAGE_VALUES = 2**16  # rows are drawn a page at a time, and chunks are cut from pages

Shape = Callable[[np.ndarray, np.random.Generator, Any], np.ndarray]
"""Noiseless points, from their labels."""


def make_blobs(
    n_samples: int = 100,
    n_features: int = 2,
    *,
    centers: Any = 3,
    cluster_std: float = 1.0,
    center_box: tuple[float, float] = (-10.0, 10.0),
    shuffle: bool = True,
    random_state: Any = None,
    dtype: Any = np.float32,
    chunks: int | None = None,
) -> tuple[Any, Any]:
    """Gaussian blobs and their labels, as Dask arrays with `chunks` rows a chunk.

    `centers` is a count or an array. Without `shuffle`, the rows are sorted by blob.

    >>> X, y = make_blobs(10**9, 32, centers=100, random_state=0)
    >>> X.shape, X.dtype
    ((1000000000, 32), dtype('float32'))
    """
    draws = draws_from(random_state)
    if np.ndim(centers) == 0:
        centers = draws.step("centers").generator().uniform(*center_box, (centers, n_features))
    centers = np.asarray(centers, np.float64)
    return _make(_blob, centers, centers.shape, cluster_std, n_samples, shuffle, draws, dtype, chunks)


def make_moons(
    n_samples: int = 100,
    *,
    noise: float = 0.05,
    shuffle: bool = True,
    random_state: Any = None,
    dtype: Any = np.float32,
    chunks: int | None = None,
) -> tuple[Any, Any]:
    """Two interleaved half circles and their labels."""
    return _make(_moon, None, (2, 2), noise, n_samples, shuffle, draws_from(random_state), dtype, chunks)


def make_rings(
    n_samples: int = 100,
    *,
    radii: tuple[float, ...] = (1.0, 2.0, 3.0),
    noise: float = 0.05,
    shuffle: bool = True,
    random_state: Any = None,
    dtype: Any = np.float32,
    chunks: int | None = None,
) -> tuple[Any, Any]:
    """Concentric rings and their labels."""
    draws = draws_from(random_state)
    return _make(_ring, np.array(radii), (len(radii), 2), noise, n_samples, shuffle, draws, dtype, chunks)


def _blob(labels: np.ndarray, _: np.random.Generator, centers: np.ndarray) -> np.ndarray:
    return centers[labels]


def _moon(labels: np.ndarray, rng: np.random.Generator, _: None) -> np.ndarray:
    angles, side = rng.uniform(0, np.pi, len(labels)), 1 - 2 * labels
    return np.column_stack([labels + side * np.cos(angles), labels / 2 + side * np.sin(angles)])


def _ring(labels: np.ndarray, rng: np.random.Generator, radii: np.ndarray) -> np.ndarray:
    angles = rng.uniform(0, 2 * np.pi, len(labels))
    return radii[labels, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def _make(
    shape: Shape,
    parameters: Any,
    size: tuple[int, ...],
    noise: float,
    n_samples: int,
    shuffle: bool,
    draws: Draws,
    dtype: Any,
    chunks: int | None,
) -> tuple[Any, Any]:
    check("n_samples", n_samples, integer(1))
    k, d = size
    edges = regular_edges((n_samples,), (chunks or max(2**20 // d, 1),))
    labelling = (k, None if shuffle else n_samples, draws)
    points = (labelling, shape, parameters, d, noise, dtype)
    X = from_regions("make-points", _points, edges, *points, dtype=dtype, tail=(d,))
    return X, from_regions("make-labels", _labels, edges, *labelling, dtype=np.int32)


def _labels(_: int, region: Region, k: int, sorted_rows: int | None, draws: Draws) -> np.ndarray:
    indices = np.arange(region[0].start, region[0].stop)
    shares = draws.step("labels").uniform(indices) if sorted_rows is None else (indices + 0.5) / sorted_rows
    return np.minimum(shares * k, k - 1).astype(np.int32)


def _points(
    _: int, region: Region, labelling: tuple, shape: Shape, parameters: Any, d: int, noise: float, dtype: Any
) -> np.ndarray:
    start, stop, length = region[0].start, region[0].stop, max(_PAGE_VALUES // d, 1)
    result = np.empty((stop - start, d), dtype)
    for first in range(start - start % length, stop, length):
        rng = labelling[-1].step("points", first // length).generator()
        page = shape(_labels(0, (slice(first, first + length),), *labelling), rng, parameters)
        page += noise * rng.standard_normal(page.shape, np.float32)
        low, high = max(first, start), min(first + length, stop)
        result[low - start : high - start] = page[low - first : high - first]
    return result
