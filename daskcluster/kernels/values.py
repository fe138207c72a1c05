"""Stored numbers turned into the rows that kernels take: C-ordered, read-only, float32 or float64."""

from functools import cache

import numpy as np

from daskcluster.kernels.jit import inner, summing_inner


def working_type(dtype: np.dtype) -> np.dtype:
    """The smaller of float32 and float64 that holds every value of `dtype`."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only C-ordered view. It protects the caller's data, and gives each kernel one signature."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_rows(array: np.ndarray) -> np.ndarray:
    """A 2-D array of any real type as kernels take it, copied only if it must be."""
    if array.dtype == np.float16:
        rows = np.empty(array.shape, np.float32)
        _look_up(frozen(array).view(np.uint16).reshape(-1), _halves(), rows.reshape(-1))
        return frozen(rows)
    return frozen(np.ascontiguousarray(array, working_type(array.dtype)))


@cache
def _halves() -> np.ndarray:
    """Every float16 by its bits: a look-up is several times faster than NumPy's cast."""
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@inner
def _look_up(bits: np.ndarray, table: np.ndarray, result: np.ndarray) -> None:
    for place in range(len(bits)):
        result[place] = table[bits[place]]


def finite_rows(values: np.ndarray) -> np.ndarray | None:
    """Which rows are free of NaN and infinity; None if all are."""
    if _all_finite(values.reshape(-1)):
        return None
    finite = np.empty(len(values), bool)
    _mark_finite(values, finite)
    return finite


@inner
def _all_finite(flat: np.ndarray) -> bool:
    bad = False
    for place in range(len(flat)):
        bad |= flat[place] - flat[place] != 0
    return not bad


@inner
def _mark_finite(values: np.ndarray, finite: np.ndarray) -> None:
    for row in range(len(values)):
        finite[row] = _all_finite(values[row])


def unit_rows(values: np.ndarray) -> np.ndarray:
    """Rows scaled to length one, in float64. A zero row stays zero."""
    result = np.empty(values.shape)
    _normalize(frozen(values), result)
    return result


@summing_inner
def _normalize(values: np.ndarray, result: np.ndarray) -> None:
    for row in range(len(values)):
        squared = 0.0
        for feature in range(values.shape[1]):
            squared += np.float64(values[row, feature]) ** 2
        length = np.sqrt(squared)
        if not 1e-140 < length < 1e140:  # the squares left float64's range
            length = 0.0
            for feature in range(values.shape[1]):
                length = np.hypot(length, np.float64(values[row, feature]))
        length = length if length > 0 else 1.0
        for feature in range(values.shape[1]):
            result[row, feature] = values[row, feature] / length
