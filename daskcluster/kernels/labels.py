"""Labels of any type, numbered and counted: alone, or in pairs."""

import datetime
import numbers
from typing import NamedTuple

import numpy as np

from daskcluster.kernels.jit import inner
from daskcluster.kernels.values import frozen

_SMALL_TABLE = 2**16


class Counts(NamedTuple):
    labels: np.ndarray  # distinct and sorted
    counts: np.ndarray


class Cells(NamedTuple):
    """The non-zero cells of a table whose rows and columns are distinct, sorted labels."""

    rows: np.ndarray
    columns: np.ndarray
    places: np.ndarray  # ascending: row * len(columns) + column
    counts: np.ndarray


class _Span(NamedTuple):
    """Whole-numbered labels, all within `range(low, low + length)`."""

    integers: np.ndarray
    low: int
    length: int
    dtype: np.dtype

    def labels_at(self, offsets: np.ndarray) -> np.ndarray:
        return (offsets + self.low).astype(self.dtype)


def _span(labels: np.ndarray) -> _Span | None:
    """None unless a table with a cell for every label in range would be no larger than the labels."""
    if labels.dtype.kind not in "biuf" or not len(labels):
        return None
    low, high = labels.min().item(), labels.max().item()
    if not (-(2**62) < low <= high < 2**62 and high - low < max(len(labels), _SMALL_TABLE)):
        return None
    integers = labels.astype(np.int32 if np.can_cast(labels.dtype, np.int32) else np.int64, copy=False)
    if labels.dtype.kind == "f" and not np.array_equal(integers, labels):
        return None
    return _Span(frozen(integers), int(low), int(high - low) + 1, labels.dtype)


@inner
def _tally(a: np.ndarray, b: np.ndarray, stride: int, offset: int, table: np.ndarray) -> None:
    for row in range(len(a)):
        table[np.uint64(a[row] * stride + b[row] - offset)] += 1


def _table(a: _Span, b: _Span, stride: int, size: int) -> np.ndarray:
    table = np.zeros(size, np.int64)
    offset = (a.low * stride + b.low + 2**63) % 2**64 - 2**63  # it wraps as the kernel's products do
    _tally(a.integers, b.integers, stride, offset, table)
    return table


def is_blank(label: object) -> bool:
    return not isinstance(label, str | bytes | numbers.Number | np.generic | datetime.date) or bool(label != label)


def blanks(labels: np.ndarray) -> np.ndarray | None:
    """Which labels are NaN, None or their like; None if none is."""
    if labels.dtype.kind in "fmM":
        blank = np.isnan(labels)
        return blank if blank.any() else None
    if labels.dtype.kind in "OT" and any(map(is_blank, set(items := labels.tolist()))):
        return np.fromiter(map(is_blank, items), bool, len(items))
    return None


def encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's int32 place among them. None may be blank."""
    if span := _span(labels):
        present = _table(span, span, 0, span.length) > 0
        codes = span.integers - span.low
        if not present.all():
            codes = (np.cumsum(present, dtype=np.int32) - 1).take(codes)
        return span.labels_at(np.flatnonzero(present)), codes.astype(np.int32, copy=False)
    if labels.dtype.kind not in "OSTU":
        distinct, codes = np.unique(labels, return_inverse=True)
        return distinct, codes.astype(np.int32)
    items = labels.tolist()  # hashing text is several times faster than sorting it
    distinct = _distinct(np.array(list(set(items)), labels.dtype))
    places = {label: place for place, label in enumerate(distinct.tolist())}
    return distinct, np.fromiter(map(places.__getitem__, items), np.int32, len(items))


def _distinct(labels: np.ndarray, kind: str | None = None) -> np.ndarray:
    try:
        ordered = np.sort(labels, kind=kind)  # type: ignore[call-overload]
    except TypeError:
        raise ValueError("labels must be all numbers or all text, but these mix the two") from None
    return ordered[_firsts(ordered)]


def _firsts(ordered: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts."""
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return np.flatnonzero(starts)


def union(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of two distinct, sorted sets of labels, and the places in it of each set."""
    both = _distinct(np.concatenate([a, b]), "stable")  # which merges two sorted runs in linear time
    return both, np.searchsorted(both, a), np.searchsorted(both, b)


def count_labels(labels: np.ndarray) -> Counts:
    if span := _span(labels):
        table = _table(span, span, 0, span.length)
        present = np.flatnonzero(table)
        return Counts(span.labels_at(present), table[present])
    if labels.dtype.kind not in "OSTU":
        return Counts(*np.unique(labels, return_counts=True))
    distinct, codes = encode(labels)
    return Counts(distinct, np.bincount(codes, minlength=len(distinct)))


def merge_counts(a: Counts, b: Counts) -> Counts:
    labels, in_a, in_b = union(a.labels, b.labels)
    counts = np.zeros(len(labels), np.int64)
    counts[in_a] = a.counts
    counts[in_b] += b.counts
    return Counts(labels, counts)


def count_pairs(a: np.ndarray, b: np.ndarray) -> Cells:
    """How many rows have each pair of labels."""
    down, across = _span(a), _span(b)
    if down and across and (size := down.length * across.length) <= max(len(a), _SMALL_TABLE):
        table = _table(down, across, across.length, size).reshape(down.length, -1)
        rows, columns = np.flatnonzero(table.any(axis=1)), np.flatnonzero(table.any(axis=0))
        table = table[rows][:, columns].reshape(-1)
        places = np.flatnonzero(table)
        return Cells(down.labels_at(rows), across.labels_at(columns), places, table[places])
    (rows, row_codes), (columns, column_codes) = encode(a), encode(b)
    return Cells(rows, columns, *count_labels(row_codes * np.int64(len(columns)) + column_codes))


def merge_cells(a: Cells, b: Cells) -> Cells:
    (rows, *new_rows), (columns, *new_columns) = union(a.rows, b.rows), union(a.columns, b.columns)
    parts = []
    for cells, down, across in zip((a, b), new_rows, new_columns, strict=True):
        row, column = np.divmod(cells.places, max(len(cells.columns), 1))
        parts.append(Counts(down[row] * len(columns) + across[column], cells.counts))
    return Cells(rows, columns, *merge_counts(*parts))


def members_of(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """The positions of each label in `range(k)`. NumPy sorts keys of up to 16 bits by radix."""
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=k))[:-1])


def ranks_within(sorted_labels: np.ndarray) -> np.ndarray:
    """How many equal labels come before each."""
    return np.arange(len(sorted_labels)) - np.searchsorted(sorted_labels, sorted_labels)
