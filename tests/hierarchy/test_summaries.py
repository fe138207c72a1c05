import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from tests.support import blobs, counted, memory_limit, peak_bytes, same_partition


def scatter(X, labels):
    return sum(np.square(X[labels == label] - X[labels == label].mean(axis=0)).sum() for label in np.unique(labels))


@pytest.mark.parametrize("linkage", ["ward", "centroid", "average"])
def test_the_tree_is_that_of_the_rows_moved_to_their_leaves_means(linkage):
    X = np.random.default_rng(0).standard_normal((900, 3))
    model = dc.AgglomerativeClustering(4, linkage=linkage, max_leaves=60).fit(X)
    assert not model.exact_
    assert 45 < model.n_leaves_ <= 60
    assert_array_equal(model.leaf_weights_, np.bincount(model.leaves_))
    means = np.array([X[model.leaves_ == leaf].mean(axis=0) for leaf in range(model.n_leaves_)])
    assert_allclose(model.distances_, hierarchy.linkage(means[model.leaves_], linkage)[1 - model.n_leaves_ :, 2])
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert_array_equal(model.predict(X), model.labels_)


def test_summarised_ward_is_about_as_tight_as_exact():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 2)) + 4 * rng.integers(5, size=(12_000, 2))
    exact, summarised = (dc.AgglomerativeClustering(25, max_leaves=most).fit(X).labels_ for most in (12_000, 1500))
    assert scatter(X, summarised) < 1.03 * scatter(X, exact)


@pytest.mark.parametrize("kind", [dc.AgglomerativeClustering, dc.DivisiveClustering])
def test_a_large_store_is_read_four_times_within_the_limit(kind, tmp_path):
    X, truth = blobs(400_000, 8, 3)
    X, truth = X[np.argsort(truth)].astype(np.float32), np.sort(truth)
    X[-5:], truth[-5:] = X[-5:] + 1e4, 3
    model = kind(4, max_leaves=500)
    expected = model.fit(X).labels_
    assert same_partition(expected, truth)
    stored, reads = counted(X, (7000, 8))
    with memory_limit("16MB"):
        assert peak_bytes(lambda: model.fit(stored)) < 16e6
        dc.write_labels(model.labels_, tmp_path / "result.zarr", model=model, arrays={"leaves": model.leaves_})
    assert reads() == 4
    assert_array_equal(dc.load(tmp_path / "result.zarr").labels_, expected)


@pytest.mark.parametrize("metric", ["manhattan", "cosine", "hellinger", "jaccard"])
def test_other_distances(metric):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=2000)
    X = (np.arange(30) // 10 == truth[:, None]) * (rng.random((2000, 30)) < 0.9) * rng.uniform(1, 2, (2000, 30))
    model = dc.AgglomerativeClustering(3, linkage="average", metric=metric, max_leaves=50).fit(X)
    assert same_partition(model.labels_, truth)
    assert metric == "manhattan" or model.distances_[-1] == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:skipped")
def test_few_rows_under_a_mask_are_exact():
    X, mask = blobs(900)[0], np.arange(900) % 10 == 0
    model = dc.AgglomerativeClustering(3, max_leaves=100).fit(dc.open_data(X, mask=mask))
    assert model.exact_
    assert_allclose(model.linkage_matrix_, hierarchy.linkage(X[mask], "ward"))


def test_weights_are_summed_and_weightless_rows_labelled():
    (X, truth), weights = blobs(900), np.arange(900) % 3 / 2
    model = dc.AgglomerativeClustering(3, max_leaves=50).fit(X, sample_weight=weights)
    assert_allclose(model.leaf_weights_, np.bincount(model.leaves_, weights))
    assert same_partition(model.labels_, truth)


def test_too_few_distinct_rows():
    with pytest.warns(ConvergenceWarning, match="only 2 micro-clusters"):
        model = dc.AgglomerativeClustering(3, max_leaves=20).fit(np.arange(100)[:, None] % 2)
    assert same_partition(model.labels_, np.arange(100) % 2)
