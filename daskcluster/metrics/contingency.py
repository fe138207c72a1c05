"""The contingency table of two labellings, from one pass over both."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

import numpy as np
import scipy.sparse

from daskcluster.engine.blocks import MISSING, Block, Reader
from daskcluster.engine.fields import Field
from daskcluster.engine.memory import Budget
from daskcluster.engine.rows import Rows
from daskcluster.kernels.labels import Cells, blanks, count_pairs, is_blank, merge_cells
from daskcluster.storage.frame import Frame
from daskcluster.storage.opening import open_per_row, open_source

# A cell's place and count, and the copies that a merge makes of them.
_CELL_BYTES = 96
_SIDES = {"labels_true": "ignore_truth", "labels_pred": "ignore_found"}


@dataclass(frozen=True, eq=False)
class Table:
    """The non-zero cells. Every row (a class of the truth) and column (a cluster found) has some."""

    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> "Table":
        """With the empty rows and columns closed up."""
        if not len(counts):
            raise ValueError("no rows are left to compare: all are missing or ignored")
        return cls(*((np.cumsum(np.bincount(side) > 0) - 1)[side] for side in (rows, columns)), counts)  # type: ignore

    @classmethod
    def from_matrix(cls, matrix: Any) -> "Table":
        cells = scipy.sparse.coo_array(matrix, copy=True)
        cells.sum_duplicates()
        cells.eliminate_zeros()
        if cells.ndim != 2 or not ((cells.data > 0) & (cells.data < 2**63) & (cells.data % 1 == 0)).all():
            raise ValueError("contingency must be a 2-D table of counts: whole numbers that are not negative")
        return cls.of(cells.row, cells.col, cells.data.astype(np.int64))

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def row_sums(self) -> np.ndarray:
        return _sums(self.rows, self.counts)

    @cached_property
    def column_sums(self) -> np.ndarray:
        return _sums(self.columns, self.counts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_sums), len(self.column_sums)


def _sums(places: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sums = np.zeros(places.max() + 1, np.int64)
    np.add.at(sums, places, counts)
    return sums


def tabulate(
    labels_true: Any,
    labels_pred: Any,
    *,
    ignore_truth: Any = (),
    ignore_found: Any = (),
    storage_options: dict | None = None,
) -> tuple[Table, Budget]:
    """Count the pairs of labels, in one pass. The budget is that of whoever gets the table."""
    found = open_per_row(labels_pred, storage_options)
    frame = _frame_of(labels_pred, storage_options) if len(found.shape) > 1 else None
    fields = dict(zip(_SIDES, _alike(open_per_row(labels_true, storage_options, frame), found), strict=True))
    ignored = {"labels_true": _listed(ignore_truth), "labels_pred": [MISSING, *_listed(ignore_found)]}
    rows = Rows(Reader(fields))
    cells = rows.reduce("count-pairs", _count_block, partial(_merge, rows.budget), ignored)
    row, column = np.divmod(cells.places, max(len(cells.columns), 1))
    kept = ~(_among(cells.rows, ignored["labels_true"])[row] | _among(cells.columns, ignored["labels_pred"])[column])
    return Table.of(row[kept], column[kept], cells.counts[kept]), rows.budget


def _frame_of(labels: Any, storage_options: dict | None) -> Frame:
    """With the names of a map's dimensions, so that another map is read in the same order."""
    variables = open_source(labels, storage_options=storage_options).variables
    return Frame(variables.get("labels", next(iter(variables.values()))).dims)


def _alike(a: Field, b: Field) -> tuple[Field, Field]:
    """A flat array in memory takes the other's shape."""

    def shaped(field: Field, shape: tuple[int, ...]) -> Field:
        if not field.in_memory or field.shape != (np.prod(shape),):
            return field
        return field.with_bands(lambda band: replace(band, array=band.array.reshape(shape), sample_order=None))

    if not (a.shape and b.shape) or a.width * b.width != 1:
        raise ValueError("labels must be an array with one label for each row")
    return shaped(a, b.shape), shaped(b, a.shape)


def _listed(ignore: Any) -> list:
    if ignore is None:
        return []
    return [ignore] if isinstance(ignore, str | bytes) or not np.iterable(ignore) else list(ignore)


def _among(labels: np.ndarray, ignored: list) -> np.ndarray:
    """Each is compared alone, since one array of them all would turn numbers into text."""
    found = np.zeros(len(labels), bool)
    for label in filterfalse(is_blank, ignored):
        found |= labels == (label.encode() if labels.dtype.kind == "S" and isinstance(label, str) else label)
    return found


def _count_block(block: Block, ignored: dict[str, list]) -> Cells:
    labels = {side: block.extras[side] for side in _SIDES}
    blank = {side: rows for side in _SIDES if (rows := blanks(labels[side])) is not None}
    if not blank:
        return count_pairs(*labels.values())
    kept = np.ones(len(block), bool)
    for side in _SIDES:
        filled = ~blank[side] if side in blank else np.ones(len(block), bool)
        kept[filled] &= ~_among(labels[side][filled], ignored[side])
        if any(map(is_blank, ignored[side])):
            kept &= filled
    for side, rows in blank.items():
        if (rows & kept).any():
            raise ValueError(
                f"{side} has no label (NaN, None or no-data) in row {block.indices[rows & kept][0]}: to leave such "
                f"rows out, give {_SIDES[side]}=np.nan or --{_SIDES[side].replace('_', '-')} nan"
            )
    return count_pairs(*(labels[side][kept] for side in _SIDES))


def _merge(budget: Budget, a: Cells, b: Cells) -> Cells:
    cells = max(len(a.counts), len(b.counts))
    budget.require(cells * _CELL_BYTES, f"a contingency table of at least {cells:,} non-zero cells")
    return merge_cells(a, b)


def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
    **options: Any,
) -> Any:
    """How many rows each class (down, in sorted order) shares with each cluster (across).

    With `sparse` it is a CSR array. `eps` is added to every cell of a dense one. For `options`, see `compare`.

    >>> contingency_matrix(["a", "a", "b", "b"], [0, 1, 1, -2])
    array([[1, 1],
           [0, 1]])
    """
    if eps is not None and sparse:
        raise ValueError("Cannot set 'eps' when sparse=True")
    table, budget = tabulate(labels_true, labels_pred, **options)
    matrix = scipy.sparse.csr_array((table.counts, (table.rows, table.columns)), table.shape, dtype)
    if sparse:
        return matrix
    down, across = table.shape
    budget.require(8 * down * across, f"a dense table of {down:,} x {across:,}", "give sparse=True")
    return matrix.toarray() if eps is None else matrix.toarray() + eps
