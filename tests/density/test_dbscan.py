import gc
import os

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
import sklearn.datasets
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_distances, haversine_distances

import daskcluster as dc
from tests.density.support import clumps, layouts, partitions_of, seeds
from tests.support import chunkings, counted, memory_limit, peak_bytes, same_partition


def assert_same(model, oracle):
    assert_array_equal(model.labels_, oracle.labels_)
    assert_array_equal(model.core_sample_indices_, oracle.core_sample_indices_)
    assert model.n_clusters_ == oracle.labels_.max() + 1


def by_tree(X, eps, min_samples, weights=None, **options):
    oracle = sklearn.cluster.DBSCAN(eps, min_samples=min_samples, algorithm="kd_tree", **options)
    return oracle.fit(np.asarray(X, np.float64), sample_weight=weights)


def by_matrix(distances, eps, min_samples):
    np.fill_diagonal(distances, 0)
    return sklearn.cluster.DBSCAN(eps, min_samples=min_samples, metric="precomputed").fit(np.maximum(distances, 0))


def between(distances, share):
    """A radius that takes in about this share of the pairs, and is no pair's distance."""
    distinct = np.unique(distances.round(9))
    place = min(np.searchsorted(distinct, np.quantile(distances, share)), len(distinct) - 2)
    return distinct[place : place + 2].mean()


@given(
    seeds,
    st.sampled_from([1, 2, 3, 5, 16]),
    st.sampled_from(["euclidean", "manhattan", "chebyshev"]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0.01, 0.03, 0.1, 0.6]),
    st.integers(1, 12),
    layouts,
    chunkings(200),
)
def test_equals_scikit_learn(seed, d, metric, lattice, weighted, share, min_samples, layout, chunks):
    X = clumps(seed, 200, d, lattice).astype(np.float32)
    eps = np.quantile(cdist(X, X, metric.replace("manhattan", "cityblock")), share)
    eps = max(round(eps), 1) if lattice else eps * 1.0001
    weights = np.random.default_rng(seed).integers(0, 7, len(X)) / 2 if weighted else None
    with partitions_of(*layout), dask.config.set(scheduler="synchronous"):
        model = dc.DBSCAN(eps, min_samples=min_samples, metric=metric).fit(da.from_array(X, (chunks, d)), None, weights)
    assert_same(model, by_tree(X, eps, min_samples, weights, metric=metric))


@pytest.mark.parametrize(("d", "eps"), [(2, 0.06), (2, 0.6), (3, 0.3), (6, 1.3), (24, 4.0)])
def test_full_cells_deep_trees_and_many_tiles(d, eps):
    X = clumps(1, 5000, d)
    with partitions_of(2000):
        assert_same(dc.DBSCAN(eps, min_samples=8).fit(X), by_tree(X, eps, 8))


def hellinger(X):
    roots = np.sqrt(X / X.sum(axis=1, keepdims=True))
    return cdist(roots, roots) / np.sqrt(2)


@pytest.mark.parametrize("size", [40, 1000])
@pytest.mark.parametrize(
    ("metric", "d", "prepare", "measure"),
    [
        ("minkowski", 2, None, lambda X: cdist(X, X, "minkowski", p=3)),
        ("minkowski", 14, None, lambda X: cdist(X, X, "minkowski", p=3)),
        ("sqeuclidean", 3, None, lambda X: cdist(X, X, "sqeuclidean")),
        ("cosine", 3, None, cosine_distances),
        ("cosine", 40, lambda X: X * (np.arange(len(X)) % 9 > 0)[:, None], cosine_distances),
        ("correlation", 20, None, lambda X: cdist(X, X, "correlation")),
        ("hellinger", 5, np.abs, hellinger),
        ("jaccard", 30, lambda X: (X > 1) * (np.arange(len(X)) % 20 > 0)[:, None], lambda X: cdist(X, X, "jaccard")),
        ("haversine", 2, lambda X: X / 20 + [0, 3.1], haversine_distances),
        ("haversine_km", 2, lambda X: X + [60, 0], lambda X: 6371.0088 * haversine_distances(np.radians(X))),
    ],
)
def test_every_distance(metric, d, prepare, measure, size):
    X = (prepare or np.asarray)(clumps(2, 300, d))
    distances = measure(X)
    for share in 0.02, 0.9:
        eps = between(distances, share)
        with partitions_of(size):
            model = dc.DBSCAN(eps, metric=metric, p=3).fit(X)
        assert_same(model, by_matrix(distances, eps, 5))


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-100), (0, 1e100), (1e-20, 1e-26)])
@pytest.mark.parametrize("d", [2, 20])
def test_offset_and_scale_cost_no_accuracy(d, offset, scale):
    X, eps = clumps(3, 700, d) * scale + offset, (0.3 if d == 2 else 4) * scale
    X[5] = 1e30 * scale
    oracle = by_matrix(cdist(X, X), eps, 5)
    assert oracle.labels_.max() > 0
    assert_same(dc.DBSCAN(eps).fit(X), oracle)


def test_on_a_cluster(client, write):
    X = clumps(4, 1500, 2)
    oracle = by_tree(X, 0.2, 5)
    with partitions_of(150, one_round=4):
        model = dc.DBSCAN(0.2).fit(write(X, (200, 2)))
        assert_array_equal(model.predict(X), oracle.labels_)
        assert_array_equal(dc.DBSCAN(0.2).fit(X).predict(write(X, (200, 2))), oracle.labels_)
    assert_same(model, oracle)
    assert_array_equal(model.components_, oracle.components_)


@pytest.mark.parametrize("size", range(1, 10))
def test_a_shared_border_row_joins_no_clusters(size):
    X = np.array([0, 0.9, -0.9, 1.3, -1.3, 1.4, -1.4, 1.5, -1.5])[:, None]
    with partitions_of(size):
        assert dc.DBSCAN(1, min_samples=4).fit_predict(X).tolist() == [0, 0, 1, 0, 1, 0, 1, 0, 1]


def test_float32_far_from_zero():
    X = np.float32([[400_000, 400_000], [400_001, 400_000], [400_005, 400_000]])
    assert dc.DBSCAN(2, min_samples=1).fit_predict(X).tolist() == [0, 0, 1]


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_distances_equal_to_eps_count(d):
    X = np.indices((5,) * d).reshape(d, -1).T
    with partitions_of(30):
        model = dc.DBSCAN(1, min_samples=2 * d + 1).fit(X)
    assert (model.n_clusters_, model.n_core_samples_) == (1, 3**d)


@pytest.mark.parametrize("far", [1e6, 1e15])
def test_a_remote_outlier_overflows_no_key(far):
    X = np.vstack([clumps(5, 2000, 2) / 10, [[far, far]]])
    assert_same(dc.DBSCAN(0.01).fit(X), by_tree(X, 0.01, 5))


def test_across_the_date_line():
    model = dc.DBSCAN(0.5, min_samples=2, metric="haversine_km")
    assert model.fit_predict([[0, 179.999], [0, -179.999]]).tolist() == [0, 0]


def test_iris():
    X = sklearn.datasets.load_iris().data
    model = dc.DBSCAN(0.5).fit(X)
    assert dc.cluster_sizes(model.labels_) == {-1: 17, 0: 49, 1: 84}
    assert_same(model, by_tree(X, 0.5, 5))


def test_fractional_weights_reach_their_total():
    assert dc.DBSCAN(1, min_samples=1).fit(np.zeros((10, 5)), sample_weight=np.full(10, 0.1)).n_core_samples_ == 10


def dense_blobs(rng):
    return rng.normal(0, 15, (180_000, 2)) + 1000 * (np.arange(180_000) % 12)[:, None]


@pytest.mark.parametrize(
    ("make", "eps", "min_samples", "n_clusters"),
    [
        (dense_blobs, 40, 10, 12),
        (lambda rng: np.ones((200_000, 2)), 1, 10, 1),
        (lambda rng: rng.permutation(np.indices((500, 400)).reshape(2, -1).T), 0.5, 1, 200_000),
    ],
    ids=["dense blobs", "identical rows", "a cluster a row"],
)
def test_memory_is_bounded(make, eps, min_samples, n_clusters, write, tmp_path):
    X = make(np.random.default_rng(0)).astype(np.float32)
    model = dc.DBSCAN(eps, min_samples=min_samples)
    with partitions_of(2000):
        model.fit(X[:4000])
    path = write(X, (10_000, 2))
    with memory_limit("12MB"):
        assert peak_bytes(lambda: dc.write_labels(model.fit(path).labels_, tmp_path / "labels.zarr")) < 12e6
    labels = model.labels_.compute()
    assert model.n_clusters_ == n_clusters
    assert_array_equal(labels, np.arange(len(X)) % n_clusters)


def test_reading_labels_clusters_nothing_again():
    stored, reads = counted(clumps(6, 3000, 2), (500, 2))
    with partitions_of(500):
        model = dc.DBSCAN(0.2).fit(stored)
    assert_array_equal(model.labels_.compute(), model.labels_.compute())
    assert reads() == 2


def test_scratch_goes_with_the_last_result(write, tmp_path):
    path = write(clumps(6, 20_000, 2), (2000, 2))
    with memory_limit("3MB"):
        labels = dc.DBSCAN(0.1).fit(path).labels_
    gc.collect()
    assert len(os.listdir(tmp_path / "scratch")) == 1
    assert labels.max().compute() > 0
    del labels
    gc.collect()
    assert os.listdir(tmp_path / "scratch") == []


@pytest.mark.parametrize(("d", "eps"), [(2, 0.3), (5, 1.2), (16, 3.5)])
def test_predict_takes_the_lowest_cluster_in_reach(d, eps):
    X, new = np.split(clumps(7, 900, d), [600])
    with partitions_of(100):
        model = dc.DBSCAN(eps).fit(X)
        predicted = model.predict(new)
    core = model.core_mask_
    lowest = np.where(cdist(new, X[core]) <= eps, model.labels_[core], len(X)).min(axis=1)
    assert_array_equal(predicted, np.where(lowest == len(X), dc.NOISE, lowest))
    assert len(set(predicted)) > 2


def test_no_core_rows():
    model = dc.DBSCAN(0.1).fit(da.eye(4))
    assert model.labels_.compute().tolist() == model.predict(np.eye(4)).tolist() == [-1] * 4
    assert (model.components_.shape, model.core_sample_indices_.shape) == ((0, 4), (0,))


def test_standardized_components_are_in_the_input_units():
    X = clumps(8, 300, 2) * [1, 1000]
    model = dc.DBSCAN(0.1).fit(dc.open_data(X, standardize=True))
    assert_same(model, by_tree((X - X.mean(axis=0)) / X.std(axis=0), 0.1, 5))
    np.testing.assert_allclose(model.components_, X[model.core_mask_])
    assert_array_equal(model.predict(X), model.labels_)


def test_a_feature_too_large_to_standardize_is_named():
    X = clumps(8, 300, 2)
    X[::7, 1] = np.finfo(float).min
    with pytest.raises(ValueError, match=r"feature 1 cannot be standardized.*nodata"):
        dc.DBSCAN(0.1).fit(dc.open_data(X, standardize=True))


def test_a_model_saved_without_rows_says_how_to_predict(tmp_path):
    dc.DBSCAN().fit(clumps(9, 50, 2)).save(tmp_path / "model.zarr")
    with pytest.raises(ValueError, match="per_row=True"):
        dc.load(tmp_path / "model.zarr").predict([[0, 0]])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"eps": 0}, "eps must be a number above 0"),
        ({"min_samples": 0}, "min_samples"),
        ({"metric": "kl"}, "metric must be one of"),
        ({"metric": "precomputed"}, "metric must be one of"),
        ({"metric_params": {"w": 1}}, "metric_params"),
        ({"metric": "haversine"}, "use haversine_km"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        dc.DBSCAN(**parameters).fit([[50.0, 8.0], [51.0, 9.0]])


def test_millions_of_copies_across_partitions():
    """Joining each copy to every other would take minutes."""
    values = np.random.default_rng(0).choice(np.array([0, 1, 5], np.uint8), (3_000_000, 1))
    assert same_partition(dc.DBSCAN(1).fit_predict(values), values == 5)
