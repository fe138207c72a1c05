import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from tests.support import blobs, chunkings, counted, memory_limit, peak_bytes, same_partition

both = pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])


def assert_consistent(model, X, metric="sqeuclidean"):
    distances = cdist(X, model.cluster_centers_, metric)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum(), rel=1e-9)
    assert model.score(X) == pytest.approx(-model.inertia_)


@given(
    chunkings(500),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([(1, 0), (4, 0), (300, 0), (300, 1e-2)]),
    st.sampled_from([1, 2, 9]),
    st.booleans(),
    st.integers(0, 99),
)
def test_follows_scikit_learns_iterations(chunks, dtype, stop, d, weighted, seed):
    rng = np.random.default_rng(seed)
    X, weights = (rng.normal(size=(500, d)) + 300).astype(dtype), rng.uniform(0.5, 2, 500) if weighted else None
    options = {"init": X[:7].astype(float), "n_init": 1, "max_iter": stop[0], "tol": 0 if weighted else stop[1]}
    expected = sklearn.cluster.KMeans(7, **options).fit(X.astype(float), sample_weight=weights)
    model = dc.KMeans(7, **options).fit(da.from_array(X, (chunks, d)), sample_weight=weights)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    assert (model.inertia_, model.n_iter_) == (pytest.approx(expected.inertia_), expected.n_iter_)


def test_an_empty_cluster_is_relocated_as_in_scikit_learn():
    X = np.random.default_rng(0).normal(size=(400, 3))
    start = np.vstack([X[:4], [[1e3] * 3]])
    model = dc.KMeans(5, init=start, tol=0).fit(X)
    assert_allclose(model.cluster_centers_, sklearn.cluster.KMeans(5, init=start, tol=0).fit(X).cluster_centers_)


@pytest.mark.parametrize("max_iter", [1, 2, 300])
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_centres_that_attract_no_row(max_iter):
    X, _ = blobs()
    assert_consistent(dc.KMeans(4, init=1e6 + np.arange(16).reshape(4, 4), max_iter=max_iter).fit(X), X)


def test_weights_equal_repeated_rows():
    X, _ = blobs(spread=8)
    weights = np.arange(600) % 4
    weighted = dc.KMeans(5, init=X[1:6]).fit(X, sample_weight=weights)
    repeated = dc.KMeans(5, init=X[1:6]).fit(np.repeat(X, weights, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@both
@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random", lambda X, k, random_state: X[:k]])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_results_belong_to_the_final_centres(kind, init, metric):
    X, _ = blobs(30_000, spread=6)
    model = kind(6, init=init, n_init=2, metric=metric, random_state=0).fit(X)
    assert_consistent(model, X, "cosine" if metric == "cosine" else "sqeuclidean")
    assert_allclose(model.transform(X[:50]), cdist(X[:50], model.cluster_centers_, metric), atol=1e-12)


def test_cosine_ignores_length_and_a_zero_row_costs_one():
    X = np.array([[1, 0], [50, 0], [0, 3], [0, 0.01], [0, 0]])
    model = dc.KMeans(2, metric="cosine", random_state=0).fit(X)
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [1, 0]]
    assert model.inertia_ == 1
    assert_array_equal(model.transform(X)[-1], [1, 1])


def test_small_types_are_not_rounded():
    column = dc.KMeans(2).fit(np.array([[0], [1], [254], [255]], np.uint8))
    assert sorted(column.cluster_centers_.ravel()) == [0.5, 254.5]
    halves = np.random.default_rng(0).uniform(0, 1000, (1024, 16)).astype(np.float16)
    fits = [dc.KMeans(4, random_state=0).fit(X).cluster_centers_ for X in (halves, halves.astype(float))]
    assert_allclose(*fits)
    tight = np.array([[-1.0001], [-0.9999], [0.9999], [1.0001]], np.float32)
    assert dc.KMeans(2).fit(tight).inertia_ == pytest.approx(4e-8, rel=1e-2)
    assert dc.KMeans(1).fit([[1], [2], [3], [4], [100]]).cluster_centers_ == 22


@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random"])
def test_fewer_distinct_rows_than_clusters(init):
    X = np.random.default_rng(0).normal(size=(9, 3))[np.arange(17) % 9]
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(9\)"):
        model = dc.KMeans(10, init=init, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert model.n_iter_ < 10


@both
def test_more_clusters_than_rows(kind):
    with pytest.raises(ValueError, match="n_samples=10 should be >= n_clusters=11"):
        kind(11).fit(da.ones((10, 4), chunks=(1, 4)))


@both
def test_a_few_remote_rows_in_sorted_data_get_a_centre(kind):
    X, truth = dc.datasets.make_blobs(5_000_000, 2, centers=[[0, 0], [20, 0], [0, 20]], shuffle=False, random_state=0)
    X = da.concatenate([X[:3_000_000], da.full((30, 2), 1e4, dtype=np.float32), X[3_000_000:]])
    labels = kind(4, random_state=0).fit_predict(X).compute()
    assert same_partition(labels[::10], np.insert(truth.compute(), 3_000_000, [3] * 30)[::10])


@pytest.mark.parametrize("seed", range(5))
def test_the_default_start_finds_every_blob(seed):
    centers = 8 * np.indices((8, 8)).reshape(2, -1).T
    X, _ = dc.datasets.make_blobs(40_000, centers=centers, random_state=seed)
    found = dc.KMeans(64, random_state=seed).fit(X.compute()).cluster_centers_
    assert cdist(centers, found).min(axis=1).max() < 0.5


def test_a_planted_cube(write):
    regions = np.indices((1000, 900)).transpose(1, 2, 0) // [500, 450] @ [2, 1]
    noise = np.random.default_rng(0).integers(0, 200, (6, 1000, 900), np.uint16)
    path = write((noise + 15_000 * regions).astype(np.uint16), (1, 256, 256))
    assert same_partition(dc.KMeans(4, random_state=0).fit_predict(dc.open_data(path, feature_axis=0)), regions)


@pytest.mark.parametrize(("dtype", "hole"), [(np.float32, np.nan), (np.int16, -9999)])
def test_skipped_pixels_take_no_part(write, dtype, hole):
    rng = np.random.default_rng(0)
    cube = rng.normal(0, 100, (3, 40, 50)).astype(dtype)
    cube[:, rng.random((40, 50)) < 0.2] = cube[1, ::5, ::3] = cube[:, :16, :16] = hole
    pixels = cube.reshape(3, -1).T
    valid = (pixels > -9999).all(axis=1)
    expected = sklearn.cluster.KMeans(4, init=pixels[valid][:4], tol=0).fit(pixels[valid].astype(float))
    data = dc.open_data(write(cube, (1, 16, 16)), feature_axis=0, nodata=-9999)
    with memory_limit("200kB"):
        labels = dc.KMeans(4, init=pixels[valid][:4], tol=0).fit_predict(data).compute().ravel()
    assert_array_equal(labels[valid], expected.labels_)
    assert (labels[~valid] == dc.MISSING).all()


@both
@pytest.mark.parametrize("spread", [1, 6])
def test_reads_and_memory_on_a_store_ten_times_the_limit(kind, spread, tmp_path):
    X = dc.datasets.make_blobs(1_250_000, 16, centers=10, cluster_std=spread, random_state=0)[0].compute()
    array, reads = counted(X, (5000, 16))
    expected = kind(10, random_state=0).fit(X)

    def fit_and_write():
        dc.write_labels(kind(10, random_state=0).fit_predict(array), tmp_path / "out")

    with memory_limit("8MB"):
        assert peak_bytes(fit_and_write) < 8e6
    assert reads() <= 6
    assert_array_equal(da.from_zarr(tmp_path / "out", "labels"), expected.labels_)
    assert expected.inertia_ < 1.002 * dc.KMeans(10, init=expected.cluster_centers_, tol=0).fit(X).inertia_


@both
@pytest.mark.parametrize("standardize", [False, True])
def test_data_that_fits_is_read_once_and_once_more_to_standardize(kind, standardize):
    array, reads = counted(blobs(50_000, spread=9)[0], (5000, 4))
    kind(5, random_state=0).fit(dc.open_data(array, standardize=standardize))
    assert reads() == 1 + standardize


def test_many_centres_stay_within_the_limit():
    X = np.random.default_rng(0).normal(size=(100_000, 64)).astype(np.float32)
    dc.KMeans(5, init=X[:5], max_iter=2).fit(X[:100])
    with memory_limit("200MB"):
        assert peak_bytes(lambda: dc.KMeans(10_000, init=X[:10_000], max_iter=1).fit(X)) < 200e6


def test_minibatch_stops_early_near_the_optimum():
    X = dc.datasets.make_blobs(200_000, 8, centers=20, shuffle=False, random_state=0)[0]
    model = dc.MiniBatchKMeans(20, random_state=0).fit(X)
    assert model.n_steps_ < 195
    assert model.inertia_ < 1.005 * 8 * 200_000


def test_minibatch_from_a_poor_start_learns():
    X, truth = blobs(50_000)
    start = np.array([X[truth == c].mean(axis=0) + 3 for c in range(3)])
    model = dc.MiniBatchKMeans(3, init=start, compute_labels=False).fit(X[np.argsort(truth)])
    assert_allclose(model.cluster_centers_, start - 3, atol=0.05)
    assert model.inertia_ == pytest.approx(50_000, rel=0.1)
    assert not hasattr(model, "labels_")


def test_partial_fit_follows_scikit_learn_through_a_save(tmp_path):
    X, _ = blobs(spread=8)
    options = {"init": X[:4], "reassignment_ratio": 0, "n_init": 1}
    model, expected = dc.MiniBatchKMeans(4, **options), sklearn.cluster.MiniBatchKMeans(4, **options)
    for batch in np.split(X, 4):
        model.partial_fit(da.from_array(batch, (40, 4))).save(tmp_path / "m", overwrite=True)
        model = dc.load(tmp_path / "m")
        assert_allclose(model.cluster_centers_, expected.partial_fit(batch).cluster_centers_)


def test_partial_fit_moves_a_starved_centre():
    X, _ = blobs()
    model = dc.MiniBatchKMeans(2, init=[X[0], [1e5] * 4], random_state=0).partial_fit(X)
    assert model.cluster_centers_.max() < 100


def test_a_failed_fit_keeps_the_earlier_model():
    X, _ = blobs()
    model = dc.KMeans(3).fit(X)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(np.full((9, 2), np.inf))
    assert_consistent(model, X)


@given(chunkings(400), st.sampled_from([1, 3, 300]), st.sampled_from(["euclidean", "cosine"]))
def test_nearest_rows_are_each_clusters_closest(chunks, n, metric):
    X = blobs(400, spread=5)[0]
    X[200:] = X[:200]
    model = dc.KMeans(3, metric=metric, random_state=0).fit(X)
    indices, distances = model.nearest_rows(da.from_array(X, (chunks, 4)), n, return_distance=True)
    for cluster, column in enumerate(cdist(X, model.cluster_centers_, metric).T):
        expected = [row for row in np.argsort(column, kind="stable") if model.labels_[row] == cluster][:n]
        assert indices[cluster].tolist() == expected + [-1] * (n - len(expected))
        assert_allclose(distances[cluster, : len(expected)], column[expected], atol=1e-12)


def test_a_default_fit_of_noise_is_level_with_scikit_learns():
    X = np.random.default_rng(0).standard_normal((100_000, 10), np.float32)
    theirs = sklearn.cluster.KMeans(30, random_state=0).fit(X).inertia_
    model = dc.KMeans(30, random_state=0).fit(X)
    assert model.inertia_ < 1.002 * theirs
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert dc.KMeans(30, random_state=0, max_iter=3).fit(X).n_iter_ == 3
