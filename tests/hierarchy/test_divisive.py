import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import daskcluster as dc


def diana(D, weights):
    """The height at which each two objects part, straight from the definition. Ties go to the lower index."""
    parted, clusters = np.zeros_like(D), [list(range(len(D)))]

    def lead(i, rest, splinter):
        to_rest = D[i, rest] @ weights[rest] / (weights[rest].sum() - 1)
        return round(to_rest - (np.average(D[i, splinter], weights=weights[splinter]) if splinter else 0), 9)

    while clusters:
        rest, splinter = clusters.pop(), []
        diameter = D[np.ix_(rest, rest)].max()
        while len(rest) > 1:
            leaver = max(rest, key=lambda i: lead(i, rest, splinter))
            if splinter and lead(leaver, rest, splinter) <= 0:
                break
            rest.remove(leaver)
            splinter.append(leaver)
        parted[np.ix_(rest, splinter)] = parted[np.ix_(splinter, rest)] = diameter
        clusters += [sorted(part) for part in (rest, splinter) if len(part) > 1]
    return squareform(parted)


@given(
    n=st.integers(2, 50),
    d=st.integers(1, 4),
    kind=st.sampled_from(["plain", "lattice", "weighted", "outlier"]),
    seed=st.integers(0, 2**32 - 1),
)
def test_the_tree_is_the_definitions(n, d, kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(n, d)).astype(float) if kind == "lattice" else rng.standard_normal((n, d))
    X[0] += 1e15 * (kind == "outlier")
    weights = rng.integers(1, 5, n) if kind == "weighted" else np.ones(n)
    Z = dc.DivisiveClustering(1).fit(X, sample_weight=weights).linkage_matrix_
    assert hierarchy.is_valid_linkage(Z)
    assert hierarchy.is_monotonic(Z)
    assert_allclose(hierarchy.cophenet(Z), diana(squareform(pdist(X)), weights))


def test_five_objects():
    D = squareform([2, 6, 10, 9, 5, 9, 8, 4, 5, 3])
    model = dc.DivisiveClustering(2, metric="precomputed").fit(D)
    assert model.labels_.tolist() == [0, 0, 1, 1, 1]
    assert model.distances_.tolist() == [2, 3, 5, 10]
    assert model.cut(distance=5).tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize("weight", [1e-6, 0.3])
def test_small_equal_weights_change_nothing(weight):
    X = np.random.default_rng(0).standard_normal((60, 2))
    model = dc.DivisiveClustering(3, metric="manhattan").fit(X, sample_weight=np.full(60, weight))
    assert_allclose(hierarchy.cophenet(model.linkage_matrix_), diana(squareform(pdist(X, "cityblock")), np.ones(60)))
