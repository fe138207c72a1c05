"""Tables of clusters."""

import operator
from collections import Counter
from typing import Any

import numpy as np

from daskcluster.engine.blocks import Block, Reader
from daskcluster.engine.rows import Rows
from daskcluster.storage.opening import open_per_row


def cluster_sizes(labels: Any, *, storage_options: dict | None = None) -> dict[int, int]:
    """How many rows have each label, `NOISE` and `MISSING` included, in the labels' order.

    >>> cluster_sizes([0, 1, 1, -1])
    {-1: 1, 0: 1, 1: 2}
    """
    rows = Rows(Reader({"labels": open_per_row(labels, storage_options)}))
    return dict(sorted(rows.reduce("count-labels", _count, operator.add).items()))


def _count(block: Block) -> Counter:
    found, counts = np.unique(block.extras["labels"], return_counts=True)
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))
