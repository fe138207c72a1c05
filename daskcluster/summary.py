"""Tables of clusters, and their membership as features."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from daskcluster.base import NONE, check, either, integer, one_of
from daskcluster.engine.blocks import MISSING, NOISE, Block, Reader
from daskcluster.engine.rows import Rows
from daskcluster.extras import require
from daskcluster.kernels.distances import DISTANCES, EARTH_RADIUS_KM
from daskcluster.kernels.groups import Groups
from daskcluster.kernels.labels import Counts, blanks, count_labels, encode, merge_counts
from daskcluster.metrics.clusters import block_groups, measure_groups, open_clustered
from daskcluster.storage.frame import Frame
from daskcluster.storage.opening import open_per_row

_COORDINATES = (r"(.*[^a-z]|decimal)?lat(itude)?(_deg.*)?", r"(.*[^a-z]|decimal)?(lon|lng|longitude)(_deg.*)?|long")
_STATISTICS = ("mean", "std", "min", "max")


def cluster_sizes(labels: Any, *, storage_options: dict | None = None) -> dict[Any, int]:
    """How many rows have each label, `NOISE` and `MISSING` included, in the labels' order.

    Rows with no label (NaN or None) are not counted.

    >>> cluster_sizes([0, 1, 1, -1])
    {-1: 1, 0: 1, 1: 2}
    """
    distinct, counts = _sizes(_label_rows(labels, storage_options))
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _label_rows(labels: Any, storage_options: dict | None) -> Rows:
    return Rows(Reader({"labels": open_per_row(labels, storage_options)}))


def _sizes(rows: Rows) -> Counts:
    return rows.reduce("count-labels", _count, merge_counts)


def _count(block: Block) -> Counts:
    return count_labels(_filled(block)[1])


def _filled(block: Block) -> tuple[Any, np.ndarray]:
    """Which rows have a label, and their labels."""
    blank = blanks(labels := block.extras["labels"])
    which = slice(None) if blank is None else ~blank
    return which, labels[which]


def summarize(X: Any, labels: Any, *, sample_weight: Any = None, spherical: str | None = "auto") -> Any:
    """A pandas table with a row for each cluster, from one pass. It is exact, and in the input's units.

    Its columns are `count`, `weight`, and `NAME_mean`, `NAME_std`, `NAME_min` and `NAME_max` for each feature. The
    mean and the standard deviation are weighted, and the latter divides by the weight. Noise has a row, and rows
    labelled `MISSING` are left out. Memory grows with the clusters only.

    Parameters
    ----------
    X : anything that `open_data` takes or returns
    labels, sample_weight : per-row array, path or column name
    spherical : {"auto", "degrees", "radians", None}
        The unit of latitude and longitude, whose means are then taken on the sphere. They are the features so named,
        or else the only two. `"auto"` takes degrees if there are such names. The longitude's deviation is then
        circular, and `radius_km` is the root mean square distance from the mean.

    Examples
    --------
    >>> summarize([[1.0], [3.0], [8.0]], ["a", "a", "b"])  # doctest: +NORMALIZE_WHITESPACE
             count  weight  x0_mean  x0_std  x0_min  x0_max
    cluster
    a            2     2.0      2.0     1.0     1.0     3.0
    b            1     1.0      8.0     0.0     8.0     8.0
    """
    check("spherical", spherical, one_of("auto", "degrees", "radians", None))
    pd = require("pandas", "a table of clusters")
    data, rows = open_clustered(X, labels, sample_weight)
    d = data.n_features
    names = data.feature_names or [f"x{feature}" for feature in range(d)]
    place, degrees = _coordinates(names, spherical), spherical != "radians"
    if place:
        embed = partial(_with_directions, place, degrees)
        groups = measure_groups(rows, partial(block_groups, embed=embed, ranges=True), 128 * rows.block_rows)
    else:
        groups = measure_groups(rows, partial(block_groups, ranges=True))
    weights = np.where(groups.weights > 0, groups.weights, np.nan)[:, None]
    means, variances = np.where(weights > 0, groups.means, np.nan), groups.scatter / weights
    cells = np.stack([means, np.sqrt(variances), groups.minima, groups.maxima], axis=2)
    if place:
        _put_on_sphere(cells, groups, variances, place, degrees)
    columns = [f"{name}_{statistic}" for name in names for statistic in _STATISTICS]
    index = pd.Index(groups.labels.tolist(), name="cluster")
    table = pd.DataFrame(cells[:, :d].reshape(len(cells), -1), index, columns)
    table.insert(0, "count", groups.counts)
    table.insert(1, "weight", groups.weights)
    if place:
        table["radius_km"] = EARTH_RADIUS_KM * np.sqrt(variances[:, d : d + 3].sum(axis=1))
    return table


def _coordinates(names: Sequence[str], spherical: str | None) -> list[int]:
    """The places of latitude and longitude among the features, if means are to be spherical."""
    if spherical is None:
        return []
    found = [[i for i, name in enumerate(names) if re.fullmatch(pattern, name.lower())] for pattern in _COORDINATES]
    if [len(places) for places in found] == [1, 1]:
        return found[0] + found[1]
    if spherical != "auto" and len(names) != 2:
        raise ValueError(
            f"spherical={spherical!r} needs one feature named latitude and one named longitude, or those two alone"
        )
    return [] if spherical == "auto" else [0, 1]


def _with_directions(place: list[int], degrees: bool, values: np.ndarray) -> np.ndarray:
    """Five more columns: the point on the unit sphere, and the longitude on the unit circle."""
    try:
        points = DISTANCES["haversine_km" if degrees else "haversine"].embed(values[:, place])
    except ValueError as error:
        raise ValueError(f"{error} For plain means, give spherical=None (--spherical none)") from None
    longitude = values[:, place[1]].astype(np.float64) * (np.pi / 180 if degrees else 1)
    return np.column_stack([values, points, np.cos(longitude), np.sin(longitude)])


def _put_on_sphere(cells: np.ndarray, groups: Groups, variances: np.ndarray, place: list[int], degrees: bool) -> None:
    (latitude, longitude), unit = place, 180 / np.pi if degrees else 1.0
    x, y, z = cells[:, -5:-2, 0].T
    east = np.arctan2(y, x)
    # A mean keeps its data's convention: 0 to 360, or -180 to 180.
    east[(east < 0) & (groups.maxima[:, longitude] > np.pi * unit * (1 + 1e-6))] += 2 * np.pi
    cells[:, latitude, 0], cells[:, longitude, 0] = unit * np.arctan2(z, np.hypot(x, y)), unit * east
    with np.errstate(divide="ignore"):  # Mardia's sqrt(-2 log R), where 1 - R**2 is the variance on the circle
        cells[:, longitude, 1] = unit * np.sqrt(-np.log1p(-np.minimum(variances[:, -2:].sum(axis=1), 1)))


def one_hot(
    labels: Any,
    n_clusters: int | None = None,
    *,
    categories: Sequence | None = None,
    dtype: Any = np.float32,
    storage_options: dict | None = None,
) -> Any:
    """Cluster membership as features, along a new last axis; lazy unless `labels` is in memory.

    Column `j` is 1 for the rows of cluster `j`. Rows of `NOISE` or `MISSING`, or with no label, are all zeros. Labels
    that are not cluster numbers, such as text, get a column each, in sorted order. The columns are found by a pass,
    unless `n_clusters` or `categories` (the label of each column) says what they are.

    >>> one_hot([1, 0, -1]).tolist()
    [[0.0, 1.0], [1.0, 0.0], [0.0, 0.0]]
    """
    check("n_clusters", n_clusters, either(NONE, integer(1)))
    if categories is not None and (n_clusters or not 0 < len(categories) == len(set(categories))):
        raise ValueError("give n_clusters or categories but not both, and at least one category, each once")
    rows = _label_rows(labels, storage_options)
    if categories is None:
        categories = _categories(_sizes(rows).labels) if n_clusters is None else range(n_clusters)
    width, advice = len(categories), "give the labels that matter as categories"
    held = rows.n_rows * np.dtype(dtype).itemsize if rows.in_memory else 0
    rows.budget.require(width * (held + 128), f"membership of {width:,} clusters", advice)
    columns = {label: column for column, label in enumerate(categories)}
    result = rows.map("membership", _members, columns, dtype, n_clusters, dtype=dtype, width=width, fill=0)
    frame = Frame.of(labels)
    if hasattr(labels, "coords"):
        return frame.data_array(result, "membership", "cluster")
    return result if isinstance(result, np.ndarray) else frame.attach(result)


def _categories(distinct: np.ndarray) -> Sequence:
    found = [label for label in distinct.tolist() if label not in (NOISE, MISSING)]
    if not found:
        raise ValueError("no row is in a cluster: give n_clusters")
    numbered = distinct.dtype.kind in "iuf" and found[0] >= 0 and all(label % 1 == 0 for label in found)
    return range(int(found[-1]) + 1) if numbered else found


def _members(block: Block, columns: dict[Any, int], dtype: Any, n_clusters: int | None) -> np.ndarray:
    which, labels = _filled(block)
    distinct, codes = encode(labels)
    if n_clusters and (strays := [x for x in distinct.tolist() if x not in columns and x not in (NOISE, MISSING)]):
        raise ValueError(f"the label {strays[0]!r} is not one of n_clusters={n_clusters}")
    column = np.array([columns.get(label, -1) for label in distinct.tolist()], np.int64)[codes]
    result = np.zeros((len(block), len(columns)), dtype)
    result[np.arange(len(block))[which][column >= 0], column[column >= 0]] = 1
    return result
