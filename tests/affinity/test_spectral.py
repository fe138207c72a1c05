import dask.array as da
import matplotlib.figure
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import spectral_embedding
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.affinity.graph import Ties, landmark_graph
from daskcluster.engine.rows import Rows
from tests.support import blobs, counted, memory_limit, peak_bytes, refusal, run, same_partition

LAPLACIANS = pytest.mark.parametrize("laplacian", ["random_walk", "symmetric", "unnormalized"])
AFFINITIES = pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
SIZES = pytest.mark.parametrize("n_landmarks", ["auto", 60], ids=["exact", "landmarks"])
CLOUD = np.random.default_rng(0).random((400, 2)) * [3, 1]
KERNEL = np.exp(-4 * cdist(CLOUD, CLOUD, "sqeuclidean"))


def spectral(k, **parameters):
    return dc.SpectralClustering(k, random_state=0, **parameters)


def moons(n):
    return da.compute(*dc.datasets.make_moons(n, random_state=0, dtype=np.float64))


def dense_solution(graph, laplacian, count):
    """By each Laplacian's own definition."""
    degrees = graph.sum(axis=1)
    matrix = np.diag(degrees) - graph
    if laplacian == "symmetric":
        values, vectors = np.linalg.eigh(matrix / np.sqrt(np.outer(degrees, degrees)))
        return values, vectors[:, :count] / np.linalg.norm(vectors[:, :count], axis=1, keepdims=True)
    values, vectors = scipy.linalg.eigh(matrix, np.diag(degrees) if laplacian == "random_walk" else None)
    return values, vectors[:, :count]


@LAPLACIANS
@pytest.mark.parametrize("affinity", ["precomputed", "rbf"])
def test_each_laplacian_matches_a_dense_solver(laplacian, affinity):
    model = spectral(4, affinity=affinity, laplacian=laplacian, gamma=4 if affinity == "rbf" else None)
    embedded = model.fit_transform(CLOUD if affinity == "rbf" else KERNEL)
    values, vectors = dense_solution(KERNEL - np.eye(400), laplacian, 4)
    assert model.exact_
    assert_allclose(model.eigenvalues_, values[:5], atol=1e-10)
    assert_allclose(np.abs(embedded), np.abs(vectors), atol=1e-8)


@LAPLACIANS
def test_the_sparse_solver_matches_a_dense_one(laplacian):
    model = spectral(4, laplacian=laplacian).fit(CLOUD)
    graph = landmark_graph(Rows.of(CLOUD), Ties(model.landmarks_, np.ones(400, bool), model.n_neighbors_))
    assert_allclose(model.eigenvalues_, dense_solution(graph.toarray(), laplacian, 4)[0][:5], atol=1e-10)


def test_a_sparse_matrix_gives_scikit_learns_embedding():
    graph = scipy.sparse.csr_matrix(KERNEL * (KERNEL > 0.5))
    model = spectral(2, affinity="precomputed", n_components=3).fit(graph)
    expected = spectral_embedding(graph, n_components=3, drop_first=False, random_state=0)
    assert_allclose(np.abs(model.embedding_), np.abs(expected), atol=1e-8)
    assert not hasattr(model, "predict")


def test_new_rows_continue_the_exact_embedding():
    model = spectral(4, affinity="rbf", gamma=4).fit(CLOUD)
    embedded = model.transform(CLOUD)
    assert_allclose(model.transform(CLOUD + 1e-6), embedded, atol=0.05 * np.abs(embedded).max())


@pytest.mark.parametrize("n", [1000, 2100, 30_000])
@pytest.mark.parametrize("make", [dc.datasets.make_moons, dc.datasets.make_rings])
def test_shapes_need_no_tuning(make, n):
    X, truth = da.compute(*make(n, random_state=1, shuffle=False))
    assert adjusted_rand_score(truth, spectral("auto" if n > 1000 else truth.max() + 1).fit_predict(X)) > 0.99


@pytest.mark.parametrize("way", ["cosine", "kmeans", "discretize", "cluster_qr"])
def test_every_assignment_splits_touching_blobs(way):
    X, truth = blobs(500, 2, 4, spread=2.5)
    model = spectral(4, assign_labels=way).fit(X)
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(("scale", "remote"), [(1, 0), (1000, 0), (1, 1e6)])
def test_blobs_in_many_dimensions(scale, remote):
    X, truth = da.compute(*dc.datasets.make_blobs(2000, 500, centers=10, random_state=0))
    X = X * scale
    X[0] += remote
    model = spectral(10).fit(X)
    assert same_partition(model.labels_[1:], truth[1:])
    assert np.isfinite(model.transform(X[:5])).all()


@LAPLACIANS
@pytest.mark.parametrize("n_landmarks", ["auto", 150])
@pytest.mark.parametrize("k", [3, "auto"])
def test_three_rings_with_a_gaussian_kernel(laplacian, n_landmarks, k):
    angles = np.arange(0, 2 * np.pi, 0.1)
    X = np.vstack([radius * np.column_stack([np.cos(angles), np.sin(angles)]) for radius in (1, 2, 3)])
    model = spectral(k, affinity="rbf", gamma=20, laplacian=laplacian, n_landmarks=n_landmarks).fit(X)
    assert model.n_clusters_ == 3
    assert same_partition(model.labels_, np.repeat([0, 1, 2], len(angles)))


@AFFINITIES
@SIZES
@pytest.mark.parametrize("count", [1, 3])
def test_outliers_take_no_cluster(affinity, n_landmarks, count):
    X, truth = blobs(600, 2, 3, spread=2)
    X[:count] += 1e9
    model = spectral(3, affinity=affinity, n_landmarks=n_landmarks).fit(X)
    assert adjusted_rand_score(truth[count:], model.labels_[count:]) > 0.95
    assert np.isfinite(model.transform(np.vstack([X, [1e200, 0]]))).all()


@AFFINITIES
@SIZES
def test_extra_pieces_join_the_nearest_and_light_ones_first(affinity, n_landmarks):
    piece = np.repeat(np.arange(5), [200, 200, 200, 200, 12])
    X = np.random.default_rng(0).random((812, 2)) + np.array([0, 30, 200, 230, 1000])[piece, None]
    model = spectral(2, affinity=affinity, n_landmarks=n_landmarks).fit(X)
    assert same_partition(model.labels_, piece >= 2)


@SIZES
def test_a_kernel_that_underflows_warns_and_still_separates(n_landmarks):
    X, truth = blobs(300)
    with pytest.warns(UserWarning, match="gamma=1 is so large"):
        model = spectral(3, affinity="rbf", gamma=1, n_landmarks=n_landmarks).fit(1000 * X)
    assert same_partition(model.labels_, truth)


@AFFINITIES
@pytest.mark.parametrize("copies", [10, 1000])
def test_repeated_rows(affinity, copies):
    X = np.tile([[0.0, 0], [1, 0], [5, 5]], (copies, 1))
    assert same_partition(spectral(3, affinity=affinity).fit_predict(X), np.arange(len(X)) % 3)
    assert not spectral(1, affinity=affinity).fit_predict(X[::3]).any()


def test_too_few_distinct_rows_warn():
    with pytest.warns(ConvergenceWarning, match="only 2 of 3"):
        spectral(3).fit([[0], [1]] * 5)


@AFFINITIES
def test_chunks_scale_and_saving_change_no_label(affinity, write, tmp_path):
    X, _ = blobs(90_000, 2, 3, spread=4)
    model = spectral(3, affinity=affinity, n_landmarks=50).fit(X)
    with memory_limit("30MB"):
        stored = spectral(3, affinity=affinity, n_landmarks=50).fit(write(X * 1024, (7000, 2)))
        assert_array_equal(stored.labels_, model.labels_)
    model.save(tmp_path / "model.zarr")
    embedded = dc.load(tmp_path / "model.zarr").transform(da.from_array(X[:100], 30))
    assert isinstance(embedded, da.Array)
    assert_allclose(embedded, model.transform(X[:100]), atol=1e-12)


@pytest.mark.parametrize(("affinity", "passes"), [("nearest_neighbors", 3), ("rbf", 4)])
def test_reads_and_memory(affinity, passes):
    X, truth = moons(500_000)
    stored, reads = counted(X, (20_000, 2))
    model = spectral(2, affinity=affinity, n_landmarks=100)
    model.fit(X[:3000])
    with memory_limit("15MB"):
        assert peak_bytes(lambda: model.fit(stored)) < 15e6
        assert adjusted_rand_score(truth, model.labels_.compute()) > 0.99
    assert reads() == passes


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"affinity": "precomputed"}, CLOUD, "must be square"),
        ({"affinity": "precomputed"}, -KERNEL, "cannot be negative"),
        ({"gamma": 2}, CLOUD, "gamma belongs to"),
        ({"n_landmarks": 2}, CLOUD, "too few for 3"),
        ({"laplacian": "signless"}, CLOUD, "laplacian must be"),
        ({}, CLOUD[:2], "n_samples=2"),
    ],
)
def test_mistakes_are_named(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        spectral(3, **parameters).fit(X)


def test_a_matrix_that_cannot_fit_is_refused_before_any_read():
    stored, reads = counted(KERNEL, (20, 400))
    with memory_limit("4MB"), pytest.raises(MemoryError, match="400 nodes"):
        spectral(3, affinity="precomputed").fit(stored)
    assert not reads()


def test_the_command(capsys, write, tmp_path):
    (X, truth), out = moons(3000), tmp_path / "result.zarr"
    summary = run(capsys, "spectral", write(X), "-k", "auto", "--embedding", "--out", out)
    assert (summary["clusters"], summary["exact"], len(summary["eigenvalues"])) == (2, False, 21)
    assert same_partition(xr.open_zarr(out).labels, truth)
    assert xr.open_zarr(out).embedding.shape == (3000, 2)
    options = ("--affinity", "precomputed", "--embedding", "--out", out, "--overwrite")
    assert run(capsys, "spectral", write(KERNEL), "-k", 3, *options)["exact"]
    assert "neither an integer nor auto" in refusal(capsys, "spectral", write(X), "-k", "many", "--out", out)


def test_the_plot_shows_the_eigenvalues_and_the_cut():
    model = spectral("auto", max_clusters=6).fit(blobs()[0])
    curve, cut = dc.plot.eigenvalues(model, ax=matplotlib.figure.Figure().subplots()).lines
    assert_array_equal(curve.get_ydata(), model.eigenvalues_)
    assert cut.get_xdata()[0] == 3.5
    with pytest.raises(ValueError, match="fitted SpectralClustering"):
        dc.plot.eigenvalues(spectral(2))
