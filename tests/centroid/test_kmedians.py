import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from tests.support import blobs, chunkings, counted, memory_limit, peak_bytes, run, same_partition


def awkward_columns(n, rng):
    normal = rng.standard_normal((3, n))
    discrete = [rng.integers(2, size=n), rng.integers(50, size=n), np.full(n, 0.1)]
    return np.column_stack([*discrete, normal[0], 1e9 + normal[1] * 1e-5, np.exp(20 * normal[2])])


@given(data=st.data(), n=st.integers(1, 400), weighted=st.booleans(), seed=st.integers(0, 99))
def test_medians_are_numpys(data, n, weighted, seed):
    rng = np.random.default_rng(seed)
    X, repeats = awkward_columns(n, rng), (rng.permutation(n) + 1) % 4 if weighted else np.ones(n, int)
    chunked = da.from_array(X, (data.draw(chunkings(n)), X.shape[1]))
    model = dc.KMedians(1, init=X[:1]).fit(chunked, sample_weight=repeats * 0.1 if weighted else None)
    assert_array_equal(model.cluster_centers_[0], np.median(np.repeat(X, repeats, axis=0), axis=0))


@given(d=st.integers(1, 9), k=st.integers(1, 6), n_iter=st.integers(1, 8), seed=st.integers(0, 99))
def test_follows_the_plain_algorithm(d, k, n_iter, seed):
    X = blobs(500, d, k, seed, spread=6)[0].astype(np.float32)
    centers = X[:k].astype(float)
    for _ in range(n_iter):
        labels = cdist(X, centers, "cityblock").argmin(axis=1)
        centers = np.array([np.median(X[labels == c].astype(float), axis=0) for c in range(k)])
    model = dc.KMedians(k, init=X[:k], max_iter=n_iter, tol=0).fit(X)
    distances = cdist(X, centers, "cityblock")
    assert_array_equal(model.cluster_centers_, centers)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_the_median_ignores_an_outlier():
    model = dc.KMedians(1).fit([[1], [2], [3], [4], [100]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[3]], 101)


def test_stray_rows_get_no_centre():
    X, truth = blobs(3000)
    strays = np.vstack([np.eye(4), -np.eye(4)]) * 1000
    assert same_partition(dc.KMedians(3, random_state=0).fit(np.vstack([X, strays])).labels_[:3000], truth)


def test_more_starts_are_no_worse():
    X, _ = blobs(600, 2, 12)
    one, many = (dc.KMedians(12, init="random", n_init=n, random_state=0).fit(X).inertia_ for n in (1, 8))
    assert many < one


def test_starts_that_attract_no_row():
    X, _ = blobs()
    model = dc.KMedians(3, init=np.vstack([X[0], np.full((2, 4), 1e6)])).fit(X)
    assert len(set(model.labels_)) == 3
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(model.transform(X).min(axis=1).sum())


def test_too_few_distinct_rows():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(9\)"):
        model = dc.KMedians(10, random_state=0).fit((np.arange(17) % 9)[:, None])
    assert model.inertia_ == 0
    assert model.n_iter_ < 3


def test_true_medians_of_a_sorted_store_in_little_memory():
    X, truth = blobs(600_000, 8, 4)
    X = X[np.argsort(truth)].astype(np.float32)
    X[-30:] += 1e5
    stored, reads = counted(X, (5000, 8))
    model = dc.KMedians(5, random_state=0)
    labels = model.fit(X).labels_
    with memory_limit("32MB"):
        assert peak_bytes(lambda: model.fit(stored)) < 32e6
    assert 1 < reads() <= 7
    assert np.bincount(labels).min() == 30
    assert_array_equal(model.cluster_centers_, [np.median(X[labels == c].astype(float), axis=0) for c in range(5)])


def test_bad_starts_name_their_cause():
    with pytest.raises(ValueError, match="shape of the initial centers"):
        dc.KMedians(2, init=np.eye(3)).fit(np.eye(3))
    with pytest.warns(RuntimeWarning, match="n_init is 1"):
        dc.KMedians(3, init=np.eye(3), n_init=2).fit(np.eye(3))


def test_the_command(write, tmp_path, capsys):
    X, truth = blobs()
    summary = run(capsys, "kmedians", write(X, (100, 4)), "-k", 3, "--out", tmp_path / "result.zarr")
    groups = [X[truth == group] for group in range(3)]
    assert summary["inertia"] == pytest.approx(sum(np.abs(g - np.median(g, axis=0)).sum() for g in groups))
