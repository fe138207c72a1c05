"""The package's one table of distances.

Most are a norm in disguise: `embed` moves rows to a space where a plain norm ranks pairs as the distance does,
so that one grid, tree or tile serves them all. Kernels work with the *reduced* norm, which skips the root.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.kernels import pairs
from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.nearest import nearest, pack, squared_distances
from daskcluster.kernels.norms import CHEBYSHEV, EUCLIDEAN, JACCARD, KL, MANHATTAN, MINKOWSKI, ROOTED
from daskcluster.kernels.values import as_rows, unit_rows

EARTH_RADIUS_KM = 6371.0088

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_PIECE = 2**15  # values converted at a time, so that no temporary is the size of the matrix


def _same(values: Any) -> Any:
    return values


@dataclass(frozen=True)
class Distance:
    name: str
    norm: int
    from_reduced: Callable[[Any], Any] = _same
    to_reduced: Callable[[Any], Any] = _same
    embed: Callable[[np.ndarray], np.ndarray] = _same
    """Checks the domain too. It may change the number of columns."""
    p: float = 2.0
    angular: bool = False
    """Whether an embedded row may be zero. Such a row is at distance 1 from every other, whatever the norm says."""

    @property
    def symmetric(self) -> bool:
        return self.norm != KL

    @property
    def tile_norm(self) -> int | None:
        """The norm under which `pairs` gives the distance itself, with nothing left to convert, if there is one."""
        if self.from_reduced is np.sqrt:
            return ROOTED
        return self.norm if self.from_reduced is _same and self.symmetric else None

    def check_input(self, standardize: bool, feature_names: Collection[str] | None) -> None:
        """Refuse what the input's metadata already shows to be wrong."""
        if standardize and self.name in ("jaccard", "kl", "hellinger", "haversine", "haversine_km"):
            raise ValueError(f"standardize=True has no meaning with the {self.name} distance")
        first, second, *_ = [*(name.lower() for name in feature_names or ()), "", ""]
        if self.name.startswith("haversine") and ("lon" in first or "lng" in first or second.startswith("lat")):
            raise ValueError(
                f"{self.name} takes latitude and then longitude, but the columns are {first!r} and {second!r}: "
                "give them the other way round"
            )

    def between(self, a: np.ndarray, b: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """The matrix of distances between two sets of embedded rows, from direct float64 differences."""
        _check_widths(a, b)
        if self.norm == KL:
            result = pairs.matrix(KL, self.p, a, _surprise(b))
            result -= _entropy(a)[:, None]
            return np.maximum(result, 0, out=result).astype(dtype, copy=False)
        if self.tile_norm is not None:
            return pairs.matrix(self.tile_norm, self.p, a, b, dtype)
        result = pairs.matrix(self.norm, self.p, a, b)
        flat = result.reshape(-1)
        for start in range(0, len(flat), _PIECE):
            flat[start : start + _PIECE] = self.from_reduced(flat[start : start + _PIECE])
        if self.angular:
            result[zero_rows(a)] = result[:, zero_rows(b)] = 1
        return result.astype(dtype, copy=False)

    def nearest(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each embedded row of `a`, the int32 index of the nearest in `b`, and the float64 distance to it.

        It is exact, with ties going to the lower index, and never holds the matrix.
        """
        _check_widths(a, b)
        if not len(b):
            raise ValueError("there are no rows to choose the nearest from")
        if self.norm == KL:
            labels, cross_entropy = pairs.least(KL, self.p, a, _surprise(b))
            return labels, np.maximum(cross_entropy - _entropy(a), 0)
        if self.norm != EUCLIDEAN:
            labels, reduced = pairs.least(self.norm, self.p, a, b)
            return labels, self.from_reduced(reduced)
        if self.angular and (zero := zero_rows(b)).any():
            return self._nearest_with_zeros(a, b, zero)
        a, centers = as_rows(a), pack(b)
        labels = nearest(a, centers)
        distances = self.from_reduced(squared_distances(a, centers, labels))
        if self.angular:
            zero = zero_rows(a)
            labels[zero], distances[zero] = 0, 1
        return labels, distances

    def _nearest_with_zeros(self, a: np.ndarray, b: np.ndarray, zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if zero.all():
            return np.zeros(len(a), np.int32), np.ones(len(a))
        labels, distances = self.nearest(a, b[~zero])
        labels, first = np.flatnonzero(~zero).astype(np.int32)[labels], zero.argmax()
        labels[(distances > 1) | ((distances == 1) & (labels > first))] = first
        return labels, np.minimum(distances, 1)


def _check_widths(a: np.ndarray, b: np.ndarray) -> None:
    if a.shape[1] != b.shape[1]:
        raise ValueError(f"rows of {a.shape[1]} features cannot be compared with rows of {b.shape[1]}")


def zero_rows(values: np.ndarray) -> np.ndarray:
    """Which rows are all zeros."""
    zero = values[:, 0] == 0
    zero[zero] = ~values[zero].any(axis=1)
    return zero


def _surprise(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return -np.log(probabilities, dtype=np.float64)


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    """Added in the order of the tiles, so that a row's divergence from itself is exactly zero."""
    totals = np.zeros(len(probabilities))
    _add_products(as_rows(probabilities), _surprise(probabilities), totals)
    return totals


@inner
def _add_products(probabilities: np.ndarray, surprise: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(totals)):
        for feature in range(surprise.shape[1]):
            if probabilities[row, feature] > 0:
                totals[row] += probabilities[row, feature] * surprise[row, feature]


@summing_inner
def reduced_distance(norm: int, p: float, a: np.ndarray, row: int, b: np.ndarray, other: int) -> float:
    """Between two embedded rows, for any symmetric norm."""
    total = union = 0.0
    if norm == EUCLIDEAN:
        for feature in range(a.shape[1]):
            total += (np.float64(a[row, feature]) - b[other, feature]) ** 2
    elif norm == MANHATTAN:
        for feature in range(a.shape[1]):
            total += abs(np.float64(a[row, feature]) - b[other, feature])
    elif norm == CHEBYSHEV:
        for feature in range(a.shape[1]):
            total = max(total, abs(np.float64(a[row, feature]) - b[other, feature]))
    elif norm == MINKOWSKI:
        for feature in range(a.shape[1]):
            total += abs(np.float64(a[row, feature]) - b[other, feature]) ** p
    else:
        for feature in range(a.shape[1]):
            total += abs(np.float64(a[row, feature]) - b[other, feature])
            union += max(a[row, feature], b[other, feature])
        total /= max(union, 1.0)
    return total


def _centered_unit_rows(values: np.ndarray) -> np.ndarray:
    shifted = values - values[:, :1].astype(np.float64)  # so that a constant row is exactly zero
    return unit_rows(shifted - shifted.mean(axis=1, keepdims=True))


def _probabilities(values: np.ndarray) -> np.ndarray:
    if (values < 0).any():
        raise ValueError(f"kl and hellinger compare probabilities, but a row has the negative value {values.min()}")
    totals = values.sum(axis=1, keepdims=True, dtype=np.float64)
    if not totals.all():
        raise ValueError("kl and hellinger scale each row to sum 1, but a row is all zeros")
    return values / totals


def _on_sphere(values: np.ndarray, degrees: bool) -> np.ndarray:
    name, quarter = ("haversine_km", 90.0) if degrees else ("haversine", np.pi / 2)
    if values.shape[1] != 2:
        raise ValueError(f"{name} takes 2 features, latitude and longitude, not {values.shape[1]}")
    for column, (what, limit) in enumerate((("latitude", quarter), ("longitude", 4 * quarter))):
        if (worst := np.abs(values[:, column]).max(initial=0)) > limit * (1 + 1e-6):
            advice = "are the columns swapped?" if degrees else "for degrees, use haversine_km"
            unit = "degrees" if degrees else "radians"
            raise ValueError(f"{name} takes latitude and longitude in {unit}, but a {what} is {worst:g}: {advice}")
    latitude, longitude = values.T.astype(np.float64) * (np.pi / 180 if degrees else 1)
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def _great_circle(name: str, radius: float) -> Distance:
    return Distance(
        name,
        EUCLIDEAN,
        lambda chord2: 2 * radius * np.arcsin(np.minimum(np.sqrt(chord2) / 2, 1)),
        lambda arc: np.where(arc < np.pi * radius, (2 * np.sin(arc / radius / 2)) ** 2, np.inf)[()],
        lambda values: _on_sphere(values, degrees=radius != 1),
    )


_COSINE = Distance("cosine", EUCLIDEAN, lambda r: r / 2, lambda d: 2 * d, unit_rows, angular=True)
_TABLE = (
    Distance("euclidean", EUCLIDEAN, np.sqrt, np.square),
    Distance("sqeuclidean", EUCLIDEAN),
    Distance("manhattan", MANHATTAN, p=1.0),
    Distance("chebyshev", CHEBYSHEV, p=np.inf),
    Distance("minkowski", MINKOWSKI),
    _COSINE,
    replace(_COSINE, name="correlation", embed=_centered_unit_rows),
    Distance("jaccard", JACCARD, embed=lambda values: (values != 0).astype(np.float32)),
    Distance("kl", KL, embed=_probabilities),
    Distance(
        "hellinger", EUCLIDEAN, lambda r: np.sqrt(r / 2), lambda d: 2 * d * d, lambda v: np.sqrt(_probabilities(v))
    ),
    _great_circle("haversine", 1.0),
    _great_circle("haversine_km", EARTH_RADIUS_KM),
)
DISTANCES = {entry.name: entry for entry in _TABLE}
SYMMETRIC = tuple(entry.name for entry in _TABLE if entry.symmetric)


def distance_named(metric: Any, p: float | None = None, allowed: Collection[str] = DISTANCES) -> Distance:
    """Look a distance up, or say which of them the method can honour."""
    name = _ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name not in allowed or name not in DISTANCES:
        raise ValueError(f"metric must be one of {', '.join(allowed)}, not {metric!r}")
    if name != "minkowski":
        return DISTANCES[name]
    power = 2.0 if p is None else float(p)
    if not power >= 1:
        raise ValueError(f"the minkowski distance needs p of at least 1, not {p}")
    if plain := {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(power):
        return DISTANCES[plain]
    return Distance(name, MINKOWSKI, lambda r: r ** (1 / power), lambda d: d**power, p=power)
