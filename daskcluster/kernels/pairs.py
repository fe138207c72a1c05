"""Every pair between two sets of rows, a tile at a time: kept as a matrix, or reduced to each row's least."""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.norms import HEIGHT, MINKOWSKI, WHOLE_POWER, WIDTH, measure
from daskcluster.kernels.values import as_rows

DOWN, ACROSS = 32, 64
"""A tile's shape: it fits the first-level cache."""
_STRIP_BYTES = 2**18  # of panels, which stay in the second-level cache while rows stream past


class Work(NamedTuple):
    """One thread's work space. `fill` measures `rows` against `panels`, into `tile`."""

    norm: int
    p: float
    rows: np.ndarray  # (DOWN, d)
    panels: np.ndarray  # (a multiple of ACROSS / WIDTH, d, WIDTH)
    tile: np.ndarray  # (DOWN, ACROSS)


def new_work(norm: int, p: float, d: int, across: int = ACROSS) -> Work:
    """Room for the panels of up to `across` rows: fewer, if they would leave the cache."""
    if norm == MINKOWSKI and p == int(p) and p <= 32:
        norm = WHOLE_POWER
    tiles = max(min(-(-across // ACROSS), _STRIP_BYTES // (8 * max(d, 1) * ACROSS)), max(min(across // ACROSS, 4), 1))
    size = tiles * ACROSS * d
    space = np.zeros(size + 8)
    start = -space.__array_interface__["data"][0] % 64 // 8
    panels = space[start : start + size].reshape(tiles * ACROSS // WIDTH, d, WIDTH)
    return Work(norm, float(p), np.zeros((DOWN, d)), panels, np.zeros((DOWN, ACROSS)))


@inner
def load_rows(values: np.ndarray, start: int, work: Work) -> int:
    """Take as many rows from `start` as there is room for, and say how many."""
    count = min(DOWN, len(values) - start)
    for row in range(count):
        source, target = values[start + row], work.rows[row]
        for feature in range(len(source)):
            target[feature] = source[feature]
    return count


@inner
def load_panels(values: np.ndarray, start: int, work: Work) -> int:
    """As `load_rows`, for the other side of the pairs."""
    count = min(len(work.panels) * WIDTH, len(values) - start)
    for row in range(count):
        source, panel, lane = values[start + row], work.panels[row // WIDTH], np.uint64(row % WIDTH)
        for feature in range(len(source)):
            panel[feature, lane] = source[feature]
    return count


@inner
def fill(work: Work, down: int, first: int, across: int) -> None:
    """Measure `down` loaded rows against the `across` in panels from `first`, a multiple of `ACROSS`."""
    for place in range(0, across, WIDTH):
        for row in range(0, down, HEIGHT):
            measure(work.norm, work.p, work.rows, row, work.panels, (first + place) // WIDTH, work.tile, place)


@inner
def _keep(a: np.ndarray, work: Work, result: np.ndarray, offset: int, count: int) -> None:
    for start in range(0, len(a), DOWN):
        down = load_rows(a, start, work)
        for first in range(0, count, ACROSS):
            across = min(ACROSS, count - first)
            fill(work, down, first, across)
            for row in range(down):
                source, target = work.tile[row], result[start + row, offset + first :]
                for place in range(across):
                    target[place] = source[place]


def matrix(norm: int, p: float, a: np.ndarray, b: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """The float64 norm of every pair, rounded to `dtype`."""
    a, b = as_rows(a), as_rows(b)
    result, work = np.empty((len(a), len(b)), dtype), new_work(norm, p, a.shape[1], len(b))
    for offset in range(0, len(b), len(work.panels) * WIDTH):
        _keep(a, work, result, offset, load_panels(b, offset, work))
    return result


@inner
def _keep_least(a: np.ndarray, b: np.ndarray, work: Work, labels: np.ndarray, least: np.ndarray) -> None:
    for offset in range(0, len(a), len(work.panels) * WIDTH):
        count = load_panels(a, offset, work)
        for start in range(0, len(b), DOWN):
            down = load_rows(b, start, work)
            for first in range(0, count, ACROSS):
                across = min(ACROSS, count - first)
                fill(work, down, first, across)
                best, chosen = least[offset + first :], labels[offset + first :]
                for row in range(down):
                    found, label = work.tile[row], np.int32(start + row)
                    for place in range(across):
                        value, before, kept = found[place], best[place], chosen[place]
                        best[place] = min(value, before)
                        chosen[place] = max(kept, label * np.int32(value < before))  # labels only rise


def least(norm: int, p: float, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `a`, the first row of `b` with the least norm, and that norm."""
    labels, norms = np.zeros(len(a), np.int32), np.full(len(a), np.inf)
    _keep_least(as_rows(a), as_rows(b), new_work(norm, p, a.shape[1], min(len(a), 4 * ACROSS)), labels, norms)
    return labels, norms
