"""The package's one table of distances.

Most are a norm in disguise: `embed` moves rows to a space where a plain norm ranks pairs as the distance does,
so that one grid, tree or tile serves them all. Kernels work with the *reduced* norm, which skips the root.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster.kernels.jit import inner, summing_inner
from daskcluster.kernels.values import as_rows, unit_rows

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, JACCARD, KL = range(6)
EARTH_RADIUS_KM = 6371.0088

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
_STRIP = 256  # columns of a result worked at a time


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

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The float64 matrix of distances between two sets of embedded rows, from direct differences."""
        result = np.zeros((len(a), len(b)))
        for start in range(0, len(b), _STRIP):
            columns = np.ascontiguousarray(b[start : start + _STRIP].T, np.float64)
            _accumulate(self.norm, self.p, as_rows(a), columns, result, start)
        if self.norm == JACCARD:
            sizes = a.sum(axis=1, dtype=np.float64)[:, None] + b.sum(axis=1, dtype=np.float64)
            return 2 * result / np.maximum(sizes + result, 1)
        result = self.from_reduced(result)
        if self.angular:
            result[~a.any(axis=1)] = result[:, ~b.any(axis=1)] = 1
        return result


@inner
def _accumulate(norm: int, p: float, a: np.ndarray, columns: np.ndarray, result: np.ndarray, start: int) -> None:
    count = columns.shape[1]
    for row in range(len(a)):
        totals = result[row, start : start + count]
        for feature in range(a.shape[1]):
            x, ys = np.float64(a[row, feature]), columns[feature]
            if norm == EUCLIDEAN:
                for other in range(count):
                    totals[other] += (x - ys[other]) ** 2
            elif norm == CHEBYSHEV:
                for other in range(count):
                    totals[other] = max(totals[other], abs(x - ys[other]))
            elif norm == MINKOWSKI:
                for other in range(count):
                    totals[other] += abs(x - ys[other]) ** p
            elif norm != KL:
                for other in range(count):
                    totals[other] += abs(x - ys[other])
            elif x > 0:
                for other in range(count):
                    totals[other] += x * np.log(x / ys[other])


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
