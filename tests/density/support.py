"""Forced partitions, and awkward data."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from daskcluster.engine import shuffle


@contextmanager
def partitions_of(size, one_round=256):
    """Partitions of about `size` rows, reached in two rounds if there are more than `one_round`."""
    with (
        mock.patch.object(shuffle.Shuffle, "_count", lambda self, _: -(-self._rows.n_rows // size)),
        mock.patch.object(shuffle, "_ONE_ROUND", one_round),
    ):
        yield


layouts = st.tuples(st.sampled_from([7, 25, 60, 1000]), st.sampled_from([3, 256]))
seeds = st.integers(0, 2**16)


def clumps(seed, n, d, lattice=False):
    """Clusters of uneven spread. On a `lattice`, rows repeat and distances tie."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(4, size=n)
    X = rng.normal(0, 3, (4, d))[groups] + rng.uniform(0.2, 1.5, 4)[groups, None] * rng.standard_normal((n, d))
    return np.round(X) if lattice else X
