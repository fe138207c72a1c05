import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import daskcluster as dc
from tests.support import blobs, counted, memory_limit, peak_bytes, same_partition

STRATEGIES = ["biggest_inertia", "largest_cluster"]


@given(n=st.integers(12, 200), k=st.integers(1, 12), strategy=st.sampled_from(STRATEGIES), seed=st.integers(0, 2**31))
def test_every_split_is_a_fixed_point_of_two_means_and_the_worst_cluster_is_split(n, k, strategy, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((n, 3)) + 1e6, rng.uniform(0.1, 3, n)
    model = dc.BisectingKMeans(k, bisecting_strategy=strategy, random_state=seed).fit(X, sample_weight=weights)

    def mean(leaves):
        inside = np.isin(model.labels_, leaves)
        return np.average(X[inside], axis=0, weights=weights[inside])

    def inertia(leaves):
        return weights @ (np.isin(model.labels_, leaves) * np.square(X - mean(leaves)).sum(axis=1))

    def rank(leaves):
        weight = weights @ np.isin(model.labels_, leaves)
        return inertia(leaves) if strategy == "biggest_inertia" else weight * (inertia(leaves) > 1e-12)

    assert_allclose(model.cluster_centers_, [mean([leaf]) for leaf in range(k)], rtol=1e-13)
    assert model.inertia_ == pytest.approx(sum(inertia([leaf]) for leaf in range(k)), abs=1e-9)
    nodes = [[leaf] for leaf in range(k)]
    for left, right, height, _ in model.linkage_matrix_:
        left, right = nodes[int(left)], nodes[int(right)]
        nodes.append(left + right)
        inside = np.isin(model.labels_, nodes[-1])
        gaps = [np.square(X[inside] - mean(side)).sum(axis=1) for side in (left, right)]
        assert_array_equal(gaps[0] < gaps[1], np.isin(model.labels_[inside], left))
        assert height == pytest.approx(rank(nodes[-1]))
        assert height >= max(rank([leaf]) for leaf in range(k)) * (1 - 1e-9)
    assert_array_equal(model.cut(k), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)


def test_with_no_tolerance_the_splits_converge_on_all_the_rows():
    X = np.random.default_rng(0).random((50_000, 2)) * [3, 1.2]
    model = dc.BisectingKMeans(4, tol=0, random_state=0).fit(X)
    halves = model.cut(2)
    gaps = [np.square(X - X[halves == side].mean(axis=0)).sum(axis=1) for side in (0, 1)]
    assert_array_equal(gaps[1] < gaps[0], halves)
    assert model.n_iter_ > 2
    assert hierarchy.is_monotonic(model.linkage_matrix_)


@pytest.mark.parametrize("init", ["random", "k-means++"])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("copies", [1000, 100_000])
def test_many_identical_rows_and_twenty_distinct(init, strategy, copies):
    X = np.vstack([np.zeros((copies, 2)), np.random.default_rng(0).standard_normal((20, 2))])
    model = dc.BisectingKMeans(9, init=init, bisecting_strategy=strategy, random_state=0).fit(X)
    assert len(np.unique(model.labels_)) == 9
    assert_array_equal(model.predict(X), model.labels_)


def test_too_few_distinct_rows():
    X = np.arange(30)[:, None] % 3 + 5.0
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = dc.BisectingKMeans(6, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert_array_equal(model.cluster_centers_[model.labels_], X)
    assert set(model.cluster_centers_.ravel()) == {5, 6, 7}


def test_many_separated_clusters_are_fitted_more_tightly_than_by_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((15_000, 24)) + rng.uniform(-10, 10, (50, 24))[rng.integers(50, size=15_000)]
    with threadpool_limits(1):
        ours, theirs = (
            np.mean([kind(50, random_state=seed).fit(X).inertia_ for seed in range(3)])
            for kind in (dc.BisectingKMeans, sklearn.cluster.BisectingKMeans)
        )
    assert ours < theirs


def test_a_large_sorted_store_with_a_few_remote_rows():
    X, truth = blobs(400_000, 8, 5)
    X, truth = X[np.argsort(truth)].astype(np.float32), np.sort(truth)
    X[-5:], truth[-5:] = X[-5:] + 1e4, 5
    model = dc.BisectingKMeans(6, random_state=0)
    expected = model.fit(X).labels_
    assert same_partition(expected, truth)
    stored, reads = counted(X, (7000, 8))
    with memory_limit("16MB"):
        assert peak_bytes(lambda: model.fit(stored)) < 16e6
        assert reads() == 2 + model.n_iter_ <= 4
        assert_array_equal(model.labels_, expected)


def test_a_function_starts_each_split():
    X, truth = blobs()
    ends = dc.BisectingKMeans(3, init=lambda rows, k, random_state: rows[[rows[:, 0].argmin(), rows[:, 0].argmax()]])
    assert same_partition(ends.fit(X).labels_, truth)
    assert_array_equal(ends.labels_[ends.nearest_rows(X)[:, 0]], [0, 1, 2])
    with pytest.raises(ValueError, match="2 finite centers"):
        dc.BisectingKMeans(3, init=lambda rows, k, random_state: rows[:3]).fit(X)
