"""Scores of a clustering against other labels. Each is a function of one contingency table."""

import math
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from daskcluster.base import check, one_of, real
from daskcluster.engine.scheduler import Scheduler
from daskcluster.kernels.information import expected_information
from daskcluster.kernels.labels import Counts, count_labels
from daskcluster.metrics.contingency import Table, tabulate

_AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: math.sqrt(a * b),
    "min": min,
    "max": max,
}
_SIZE_PAIRS_A_TASK = 2**18


class _Agreement:
    def __init__(
        self,
        labels_true: Any,
        labels_pred: Any,
        options: dict[str, Any],
        beta: float = 1.0,
        average_method: str = "arithmetic",
    ) -> None:
        check("beta", beta, real(0))
        check("average_method", average_method, one_of(*_AVERAGES))
        self.beta, self.average = beta, _AVERAGES[average_method]
        matrix = options.pop("contingency", None)
        if matrix is not None and options:
            raise ValueError(f"{', '.join(options)} cannot apply to a given contingency table, which has no labels")
        self.table = tabulate(labels_true, labels_pred, **options)[0] if matrix is None else Table.from_matrix(matrix)

    @property
    def identical(self) -> bool:
        return self.table.shape == (len(self.table.counts),) * 2

    @cached_property
    def entropies(self) -> tuple[float, float]:
        return _entropy(self.table.row_sums), _entropy(self.table.column_sums)

    @cached_property
    def mutual_info(self) -> float:
        table = self.table
        if len(table.counts) in table.shape:  # one labelling refines the other
            return min(self.entropies)
        by_chance = table.row_sums[table.rows] * (table.column_sums / table.total)[table.columns]
        return max(float((table.counts * np.log(table.counts / by_chance)).sum()) / table.total, 0.0)

    @property
    def v_measures(self) -> tuple[float, float, float]:
        homogeneity, completeness = (self.mutual_info / entropy if entropy else 1.0 for entropy in self.entropies)
        divisor = self.beta * homogeneity + completeness
        return homogeneity, completeness, (1 + self.beta) * homogeneity * completeness / divisor if divisor else 0.0

    @property
    def normalized_mutual_info(self) -> float:
        if self.identical:
            return 1.0
        return self.mutual_info / self.average(*self.entropies) if self.mutual_info else 0.0

    @property
    def adjusted_mutual_info(self) -> float:
        table = self.table
        if self.identical:
            return 1.0
        if {1, table.total} & set(table.shape):  # every shuffle of such labels has the same mutual information
            return 0.0
        expected = _expected_mutual_info(count_labels(table.row_sums), count_labels(table.column_sums))
        return (self.mutual_info - expected) / (self.average(*self.entropies) - expected)

    @cached_property
    def pairs(self) -> tuple[int, int, int, int]:
        """Pairs of rows: all, and those together in the truth, in the clustering, and in both."""
        table = self.table
        return math.comb(table.total, 2), _pairs(table.row_sums), _pairs(table.column_sums), _pairs(table.counts)

    @property
    def rand(self) -> float:
        every, truth, found, both = self.pairs
        return (every - truth - found + 2 * both) / every if every else 1.0

    @property
    def adjusted_rand(self) -> float:
        every, truth, found, both = self.pairs
        if self.identical:
            return 1.0
        return 2 * (both * every - truth * found) / ((truth + found) * every - 2 * truth * found)

    @property
    def fowlkes_mallows(self) -> float:
        _, truth, found, both = self.pairs
        return math.sqrt(both * both / (truth * found)) if both else 0.0


def _entropy(sizes: np.ndarray) -> float:
    rest = sizes.sum() - sizes
    return float((sizes * np.log1p(rest / sizes)).sum() / sizes.sum())


def _pairs(sizes: np.ndarray) -> int:
    distinct, repeats = count_labels(sizes)
    return sum(math.comb(size, 2) * times for size, times in zip(distinct.tolist(), repeats.tolist(), strict=True))


def _expected_mutual_info(truth: Counts, found: Counts) -> float:
    """From each side's distinct cluster sizes, of which `n` rows have at most `sqrt(2 n)`."""
    step = max(_SIZE_PAIRS_A_TASK // len(found.labels), 1)
    parts = [(truth.labels[i : i + step], truth.counts[i : i + step]) for i in range(0, len(truth.labels), step)]
    return Scheduler(local=len(parts) == 1).each("expect", _expected_part, parts, found, combine=operator.add)


def _expected_part(truth: tuple[np.ndarray, np.ndarray], found: Counts) -> float:
    return expected_information(*(np.array(column) for column in (*truth, *found)))


def compare(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, average_method: str = "arithmetic", **options: Any
) -> dict[str, float]:
    """Every score of a clustering against other labels, exactly, from one pass over both.

    Memory grows with the pairs of labels that occur, and not with the rows. Rows that `labels_pred` marks `MISSING`
    are left out. Noise is one more cluster, as in scikit-learn.

    Parameters
    ----------
    labels_true, labels_pred : arrays, zarr paths or written results
        Integers, text or categories, of any one shape, each in its own chunks.
    beta : float
        The weight of completeness against homogeneity in the V-measure.
    average_method : {"arithmetic", "geometric", "min", "max"}
        How the two entropies are averaged to normalise mutual information.
    **options
        Every score against labels takes these. `ignore_truth` and `ignore_found` are a label or several, whose rows
        are left out; NaN stands for rows with no label. `storage_options` go to fsspec. `contingency` is a table of
        counts to use in place of the labels, which may then be None.

    Returns
    -------
    dict
        The scores under their functions' names, less `_score`, and `n_samples`, the rows that were compared.

    Examples
    --------
    >>> scores = compare([0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 2])
    >>> [round(scores[name], 4) for name in ("homogeneity", "completeness", "v_measure")]
    [0.6667, 0.4206, 0.5158]
    """
    agreement = _Agreement(labels_true, labels_pred, options, beta, average_method)
    others = "rand adjusted_rand mutual_info normalized_mutual_info adjusted_mutual_info fowlkes_mallows"
    return {
        "n_samples": agreement.table.total,
        **dict(zip(("homogeneity", "completeness", "v_measure"), agreement.v_measures, strict=True)),
        **{name: getattr(agreement, name) for name in others.split()},
    }


def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, **options: Any
) -> tuple[float, float, float]:
    """The three scores of Rosenberg and Hirschberg (2007). See `compare`."""
    return _Agreement(labels_true, labels_pred, options, beta).v_measures


def homogeneity_score(labels_true: Any, labels_pred: Any, **options: Any) -> float:
    """From 0 to 1, which means that each cluster has rows of one class only. See `compare`."""
    return _Agreement(labels_true, labels_pred, options).v_measures[0]


def completeness_score(labels_true: Any, labels_pred: Any, **options: Any) -> float:
    """From 0 to 1, which means that each class lies in one cluster. See `compare`."""
    return _Agreement(labels_true, labels_pred, options).v_measures[1]


def v_measure_score(labels_true: Any, labels_pred: Any, *, beta: float = 1.0, **options: Any) -> float:
    """The harmonic mean of homogeneity and completeness, the latter weighted by `beta`. See `compare`."""
    return _Agreement(labels_true, labels_pred, options, beta).v_measures[2]


def rand_score(labels_true: Any, labels_pred: Any, **options: Any) -> float:
    """The share of pairs of rows that both labellings join, or both part. See `compare`."""
    return _Agreement(labels_true, labels_pred, options).rand


def adjusted_rand_score(labels_true: Any, labels_pred: Any, **options: Any) -> float:
    """The Rand index scaled so that chance is 0 (Hubert and Arabie 1985). See `compare`.

    >>> adjusted_rand_score([0, 0, 1, 1], [0, 1, 0, 1])
    -0.5
    """
    return _Agreement(labels_true, labels_pred, options).adjusted_rand


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any, **options: Any) -> float:
    """The geometric mean of precision and recall over pairs of rows. See `compare`."""
    return _Agreement(labels_true, labels_pred, options).fowlkes_mallows


def mutual_info_score(labels_true: Any, labels_pred: Any, **options: Any) -> float:
    """Mutual information, in nats. See `compare`."""
    return _Agreement(labels_true, labels_pred, options).mutual_info


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic", **options: Any
) -> float:
    """Mutual information over an average of the two entropies. See `compare`."""
    return _Agreement(labels_true, labels_pred, options, average_method=average_method).normalized_mutual_info


def adjusted_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic", **options: Any
) -> float:
    """Normalised mutual information scaled so that chance is 0 (Vinh, Epps and Bailey 2010). See `compare`."""
    return _Agreement(labels_true, labels_pred, options, average_method=average_method).adjusted_mutual_info
