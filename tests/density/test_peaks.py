import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import daskcluster as dc
from tests.density.support import clumps, layouts, partitions_of, seeds
from tests.support import blobs, chunkings, memory_limit, peak_bytes, same_partition


def densities(distances, model):
    if model.density == "knn":
        with np.errstate(divide="ignore"):
            return 1 / np.sort(distances, axis=1)[:, 1 : model.n_neighbors + 1].mean(axis=1)
    if model.density == "cutoff":
        return (distances < model.cutoff_).sum(axis=1) - 1
    return (np.exp(-((distances / model.cutoff_) ** 2)) * (distances < 3 * model.cutoff_)).sum(axis=1) - 1


def assert_follows_the_paper(model, distances):
    """The rest is checked given the model's own densities, so that their rounding breaks no tie."""
    density, n = np.asarray(model.density_), len(distances)
    assert_allclose(density, densities(distances, model), atol=1e-6)
    order = np.argsort(-density, kind="stable")
    ranks = np.argsort(order)
    to_denser = np.where(ranks < ranks[:, None], distances, np.inf)
    delta, parents = to_denser.min(axis=1), to_denser.argmin(axis=1)
    delta[order[0]] = distances[order[0]].max()
    assert_allclose(model.delta_, delta, atol=1e-9)
    gamma = np.where(delta > 0, density, 0) * delta
    centers = np.lexsort((np.arange(n), -density, -delta, -gamma))[: model.n_clusters]
    assert_array_equal(model.center_indices_, centers)
    labels = distances[:, centers].argmin(axis=1)
    labels[centers] = np.arange(len(centers))
    if model.assign == "denser":
        for row in order[~np.isin(order, centers)]:
            labels[row] = labels[parents[row]]
    assert_array_equal(model.labels_, labels)


@given(
    seeds,
    st.sampled_from([1, 2, 3, 5, 16]),
    st.sampled_from(["euclidean", "cityblock", "chebyshev"]),
    st.booleans(),
    st.sampled_from(["cutoff", "gaussian", "knn"]),
    st.sampled_from(["denser", "center"]),
    st.integers(1, 6),
    layouts,
    chunkings(150),
)
def test_equals_brute_force(seed, d, metric, lattice, density, assign, k, layout, chunks):
    X = clumps(seed, 150, d, lattice)
    cutoff = 2.0 if lattice and density != "knn" else None
    model = dc.DensityPeaks(k, cutoff=cutoff, density=density, n_neighbors=9, assign=assign, metric=metric)
    with partitions_of(*layout), dask.config.set(scheduler="synchronous"):
        model.fit(da.from_array(X, (chunks, d)))
        assert_follows_the_paper(model, cdist(X, X, metric))
    assert_array_equal(model.cluster_centers_, X[model.center_indices_])


@pytest.mark.parametrize("density", ["cutoff", "gaussian", "knn"])
@pytest.mark.parametrize(
    ("metric", "measure"),
    [
        ("minkowski", lambda X: cdist(X, X, "minkowski", p=3)),
        ("cosine", lambda X: cdist(X, X, "cosine")),
        ("haversine_km", lambda X: 6371.0088 * haversine_distances(np.radians(X))),
    ],
)
def test_other_distances(metric, measure, density):
    X = clumps(1, 300, 3 if metric == "cosine" else 2)
    with partitions_of(70):
        assert_follows_the_paper(dc.DensityPeaks(4, density=density, metric=metric, p=3).fit(X), measure(X))


@pytest.mark.parametrize("density", ["cutoff", "gaussian", "knn"])
def test_duplicates_tie_the_same_way_in_any_partitions(density):
    X = np.tile(clumps(2, 100, 2), (4, 1))
    whole = dc.DensityPeaks(4, density=density).fit(X)
    assert_follows_the_paper(whole, cdist(X, X))
    assert not whole.delta_[100:].any()
    with partitions_of(30):
        parted = dc.DensityPeaks(4, density=density).fit(X)
    for name in "density_", "delta_", "labels_", "decision_graph_":
        assert_array_equal(getattr(parted, name), getattr(whole, name))


def test_on_a_cluster(client, write):
    X = clumps(3, 600, 2)
    with partitions_of(100, one_round=4):
        assert_follows_the_paper(dc.DensityPeaks(4).fit(write(X, (200, 2))), cdist(X, X))


@pytest.mark.parametrize(("n", "neighbors"), [(500, 10), (4000, 80), (30_000, 200)])
def test_the_default_cutoff_gives_two_percent_up_to_a_cap(n, neighbors):
    assert dc.DensityPeaks(4).fit(clumps(4, n, 2)).density_.mean() == pytest.approx(neighbors, rel=0.15)


def test_one_repeated_row_neither_shrinks_the_cutoff_nor_takes_memory(write):
    X = np.vstack([blobs(3000, 4)[0], np.full((30_000, 4), -50)])
    with partitions_of(1000):
        model = dc.DensityPeaks(4).fit(X[:4000])
    path = write(X, (5000, 4))
    with memory_limit("16MB"):
        assert peak_bytes(lambda: model.fit(path)) < 16e6
    assert sorted(dc.cluster_sizes(model.labels_).values()) == [1000, 1000, 1000, 30_000]


def test_thresholds_tell_centres_from_outliers():
    X, truth = blobs()
    X = np.vstack([X, np.full((2, 4), 100) + [[0], [0.1]]])
    model = dc.DensityPeaks(cutoff=0.7, min_density=5, min_delta=5).fit(X)
    assert same_partition(model.labels_[:-2], truth)
    assert model.labels_[-2:].tolist() == [dc.NOISE] * 2
    assert model.n_clusters_ == 3
    with pytest.raises(ValueError, match=r"3 rows have .* too few for 4 centres"):
        model.set_params(n_clusters=4).fit(X)


@pytest.mark.parametrize("k", [2, 3, 7])
def test_by_default_the_centres_are_those_that_stand_out(k):
    X, truth = blobs(900, k=k)
    assert same_partition(dc.DensityPeaks().fit_predict(X), truth)


@pytest.mark.parametrize("assign", ["denser", "center"])
def test_predict(assign):
    X, new = np.split(clumps(5, 600, 2), [400])
    with partitions_of(50):
        model = dc.DensityPeaks(5, assign=assign).fit(X)
        predicted = model.predict(new)
    known = model.center_indices_ if assign == "center" else np.arange(len(X))
    assert_array_equal(predicted, model.labels_[known][cdist(new, X[known]).argmin(axis=1)])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 5}, "n_samples=4 should be >= n_clusters=5"),
        ({"density": "knn"}, r"n_neighbors \+ 1=31"),
        ({"density": "knn", "cutoff": 1}, "no cutoff"),
        ({"min_density": 1}, "needs min_delta"),
        ({"metric": "jaccard"}, "metric must be one of"),
        ({"metric": "cosine"}, "row 3 is all zeros"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        dc.DensityPeaks(**parameters).fit(np.eye(4, 3))
