import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import kneighbors_graph

import daskcluster as dc
from tests.support import blobs, memory_limit, peak_bytes, same_partition

LINKAGES = ["ward", "centroid", "median", "single", "complete", "average", "weighted"]
seeds = st.integers(0, 2**32 - 1)


def tree(X, linkage, sample_weight=None, **parameters):
    return dc.AgglomerativeClustering(1, linkage=linkage, **parameters).fit(X, None, sample_weight).linkage_matrix_


def cloud(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.mark.parametrize("linkage", LINKAGES)
@given(n=st.integers(2, 300), d=st.integers(1, 9), seed=seeds)
def test_the_tree_is_scipys(linkage, n, d, seed):
    X = cloud(n, d, seed)
    assert_allclose(tree(X, linkage), hierarchy.linkage(X, linkage), rtol=1e-9)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_long_chains_and_many_strips(linkage):
    line = np.cumsum(np.linspace(1, 2, 200) ** 2)[::-1, None]
    for X in (line, line[::-1], cloud(2100, 4)):
        assert_allclose(tree(X, linkage), hierarchy.linkage(X, linkage), rtol=1e-9)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("change", ["offset", "tiny", "huge", "outlier", "float32"])
def test_offset_and_scale_cost_no_accuracy(linkage, change):
    X = cloud(200, 3)
    X = {
        "offset": X + 1e9,
        "tiny": X * 1e-60,
        "huge": X * 1e60,
        "outlier": np.vstack([X, [1e30, 0, 0]]),
        "float32": (X + 100).astype(np.float32),
    }[change]
    assert_allclose(tree(X, linkage), hierarchy.linkage(X, linkage), rtol=1e-9)


def merged_distances(linkage, D, sizes, a, b):
    """Lance and Williams' update."""
    x, y, z, na, nb = D[a], D[b], D[a, b], sizes[a], sizes[b]
    squared = {
        "ward": ((na + sizes) * x**2 + (nb + sizes) * y**2 - sizes * z**2) / (na + nb + sizes),
        "centroid": (na * x**2 + nb * y**2) / (na + nb) - na * nb * z**2 / (na + nb) ** 2,
        "median": (x**2 + y**2) / 2 - z**2 / 4,
    }
    plain = {"single": np.minimum(x, y), "complete": np.maximum(x, y), "weighted": (x + y) / 2}
    plain["average"] = (na * x + nb * y) / (na + nb)
    return plain[linkage] if linkage in plain else np.sqrt(np.maximum(squared[linkage], 0))


@pytest.mark.parametrize("linkage", LINKAGES)
@given(n=st.integers(2, 70), d=st.integers(1, 3), seed=seeds)
def test_with_duplicates_and_ties_every_merge_is_a_closest_pair(linkage, n, d, seed):
    X = np.random.default_rng(seed).integers(4, size=(n, d)).astype(float)
    Z = tree(X, linkage)
    hierarchy.is_valid_linkage(Z, throw=True)
    D, sizes, slots, live = squareform(pdist(X)), np.ones(n), list(range(n)), np.ones(n, bool)
    for left, right, height, size in Z:
        a, b = slots[int(left)], slots[int(right)]
        assert_allclose([D[a, b], D[live][:, live][np.triu_indices(live.sum(), 1)].min()], height, atol=1e-7)
        D[a] = D[:, a] = merged_distances(linkage, D, sizes, a, b)
        sizes[a], live[b] = sizes[a] + sizes[b], False
        slots.append(a)
        assert sizes[a] == size


@pytest.mark.parametrize("linkage", LINKAGES)
def test_weights_equal_repeated_rows(linkage):
    X, weights = cloud(80, 3), np.random.default_rng(1).integers(4, size=80)
    model = dc.AgglomerativeClustering(5, linkage=linkage).fit(X, sample_weight=weights)
    repeated = hierarchy.linkage(np.repeat(X, weights, axis=0), linkage)
    assert_allclose(model.distances_, repeated[-len(model.distances_) :, 2])
    assert same_partition(np.repeat(model.labels_, weights), _undo_last(repeated, 5))
    nearest = squareform(pdist(X))[weights == 0][:, weights > 0].argmin(axis=1)
    assert_array_equal(model.labels_[weights == 0], model.labels_[weights > 0][nearest])


def _undo_last(Z, k):
    return hierarchy.fcluster(np.column_stack([Z[:, :2], np.arange(len(Z)), Z[:, 3]]), k, "maxclust")


@pytest.mark.parametrize("linkage", ["single", "average"])
@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation", "hellinger", "haversine"]
)
def test_other_distances(linkage, metric):
    X = np.random.default_rng(0).random((700, 2 if metric == "haversine" else 3))
    options = {"p": 3} if metric == "minkowski" else {}
    if metric == "hellinger":
        distances = pdist(np.sqrt(X / X.sum(axis=1, keepdims=True))) / np.sqrt(2)
    elif metric == "haversine":
        distances = squareform(sklearn.metrics.pairwise.haversine_distances(X), checks=False)
    else:
        distances = pdist(X, {"manhattan": "cityblock"}.get(metric, metric), **options)
    found, expected = tree(X, linkage, metric=metric, **options), hierarchy.linkage(distances, linkage)
    assert_allclose(found[:, 2], expected[:, 2], rtol=1e-7, atol=1e-14)
    assert same_partition(_undo_last(found, 9), _undo_last(expected, 9))


def test_single_linkage_of_sets_and_zero_rows():
    sets = np.random.default_rng(0).random((90, 12)) < 0.4
    assert_allclose(tree(sets, "single", metric="jaccard")[:, 2], hierarchy.linkage(sets, "single", "jaccard")[:, 2])
    opposed = [[1, 0], [0, 0], [-1, 0], [0, 0], [2, 0]]
    assert_allclose(tree(opposed, "single", metric="cosine")[:, 2], [0, 1, 1, 1])


@given(n=st.integers(600, 1500), d=st.integers(1, 3), levels=st.sampled_from([1, 6, 40, 10**9]), seed=seeds)
def test_the_spanning_tree_is_minimal_with_ties(n, d, levels, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(levels, size=(n, d)) / levels + 3 * rng.integers(3, size=(n, 1))
    found = tree(X, "single", max_leaves=10)
    assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(hierarchy.linkage(X, "single")), rtol=1e-12)


def test_a_spanning_tree_searched_in_parts():
    from scipy.sparse.csgraph import minimum_spanning_tree
    from scipy.spatial import Delaunay

    X = blobs(40_000, 2, 5)[0]
    starts, neighbors = Delaunay(X).vertex_neighbor_vertices
    lengths = np.linalg.norm(np.repeat(X, np.diff(starts), axis=0) - X[neighbors], axis=1)
    expected = minimum_spanning_tree(scipy.sparse.csr_array((lengths, neighbors, starts))).data
    model = dc.AgglomerativeClustering(3, linkage="single").fit(X)
    assert model.exact_
    assert_allclose(model.distances_, np.sort(expected))


def test_single_linkage_beyond_memory(write):
    X = np.random.default_rng(0).integers(500, size=(100_000, 2)).astype(np.float32)
    path, model = write(X, (5000, 2)), dc.AgglomerativeClustering(None, linkage="single", distance_threshold=2)
    expected, count = model.fit(X).labels_, model.n_clusters_
    with memory_limit("20MB"):
        assert_array_equal(model.fit(path).labels_.compute(), expected)
        assert (model.exact_, model.n_clusters_) == (True, count)
        with pytest.raises(ValueError, match="no tree"):
            model.cut(2)
        with pytest.raises(MemoryError, match=r"memory-limit.*distance_threshold"):
            dc.AgglomerativeClustering(3, linkage="single").fit(path)


@pytest.mark.parametrize(
    ("lower", "heights"),
    [
        ([9, 9, 1, 7, 3, 4, 8, 4, 3, 1, 7, 5, 5, 2, 2], [1, 1, 2, 3, 7]),
        ([9, 3, 7, 6, 5, 9, 11, 10, 2, 8], [2, 3, 5, 6]),
    ],
)
def test_textbook_matrices(lower, heights):
    D = np.zeros((len(heights) + 1,) * 2)
    D[np.tril_indices(len(D), -1)] = lower
    assert tree(D + D.T, "single", metric="precomputed")[:, 2].tolist() == heights


def test_precomputed_from_a_store_with_a_mask_and_weights(write):
    X, weights, mask = cloud(90, 3), np.arange(90) % 4, np.arange(90) % 7 != 0
    data = dc.open_data(write(squareform(pdist(X)), (16, 40)), mask=mask)
    model = dc.AgglomerativeClustering(4, linkage="average", metric="precomputed").fit(data, sample_weight=weights)
    expected = dc.AgglomerativeClustering(4, linkage="average").fit(dc.open_data(X, mask=mask), sample_weight=weights)
    assert_allclose(model.linkage_matrix_, expected.linkage_matrix_)
    assert_array_equal(model.labels_, expected.labels_)
    assert not hasattr(model, "predict")


@pytest.mark.filterwarnings("ignore:the number of connected components")
@pytest.mark.parametrize("linkage", ["ward", "complete", "average", "single"])
@pytest.mark.parametrize("X", [cloud(200, 3), blobs(200, 3, 4)[0]], ids=["connected", "in parts"])
def test_connectivity_as_in_scikit_learn(linkage, X):
    graph = kneighbors_graph(X, 5)
    options = {"linkage": linkage, "connectivity": graph, "distance_threshold": 0.9}
    ours, theirs = (
        kind(None, **options).fit(X) for kind in (dc.AgglomerativeClustering, sklearn.cluster.AgglomerativeClustering)
    )
    assert_allclose(ours.distances_, theirs.distances_)
    assert ours.n_connected_components_ == theirs.n_connected_components_
    assert same_partition(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_complete_graph_constrains_nothing(linkage):
    X = cloud(60, 3)
    assert_allclose(tree(X, linkage, connectivity=lambda rows: np.ones((60, 60))), hierarchy.linkage(X, linkage))


def test_a_graph_in_parts_is_joined_with_a_warning():
    X = cloud(12, 2)
    with pytest.warns(UserWarning, match="is 12 > 1"):
        found = tree(squareform(pdist(X)), "average", metric="precomputed", connectivity=scipy.sparse.eye(12))
    assert_allclose(found, hierarchy.linkage(X, "average"))


def test_a_distance_at_the_threshold_does_not_merge():
    model = dc.AgglomerativeClustering(None, linkage="single", distance_threshold=2).fit([[0], [1], [3], [4.5]])
    assert (model.labels_.tolist(), model.n_clusters_) == ([0, 0, 1, 1], 2)


@pytest.mark.parametrize("linkage", ["ward", "centroid", "median", "single"])
def test_these_hold_no_matrix(linkage):
    X = cloud(5000, 4)
    tree(X, linkage)
    assert peak_bytes(lambda: tree(X, linkage)) < 4e6


def test_a_matrix_that_cannot_fit_is_refused_with_a_size_that_can():
    X = cloud(5000, 2)
    with memory_limit("40MB"):
        with pytest.raises(MemoryError, match=r"5,000 leaves.*max_leaves=\d+") as refusal:
            tree(X, "average")
        fitting = int(str(refusal.value).split("max_leaves=")[1].split()[0])
        assert fitting > 2000
        assert peak_bytes(lambda: tree(X, "average", max_leaves=fitting)) < 40e6


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"n_clusters": None}, cloud(9, 2), "Exactly one"),
        ({"distance_threshold": 1}, cloud(9, 2), "Exactly one"),
        ({"metric": "cosine"}, cloud(9, 2), "ward linkage can only work with euclidean"),
        ({"metric": "kl", "linkage": "average"}, cloud(9, 2), "metric must be one of"),
        ({"p": 3}, cloud(9, 2), "minkowski"),
        ({"n_clusters": 10}, cloud(9, 2), "n_samples=9"),
        ({"n_clusters": 6, "max_leaves": 5}, cloud(9, 2), "raise max_leaves"),
        ({"connectivity": np.ones((3, 3))}, cloud(9, 2), "Wrong shape"),
        ({"connectivity": np.ones((9, 9)), "max_leaves": 5}, cloud(9, 2), "raise max_leaves"),
        ({"metric": "precomputed", "linkage": "single"}, cloud(9, 2), "square"),
        ({"metric": "precomputed", "linkage": "single"}, np.tril(np.ones((5, 5)), -1), "symmetric"),
        ({"metric": "precomputed", "linkage": "single"}, -np.ones((5, 5)), "Negative"),
        *(({"linkage": linkage}, cloud(300, 1) * 1e200, "too large") for linkage in ("ward", "average", "single")),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_mistakes_name_their_cause(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        dc.AgglomerativeClustering(**parameters).fit(X)
