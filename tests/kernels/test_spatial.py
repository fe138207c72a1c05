"""The spatial indexes, their boxes and the union-find, against SciPy."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from daskcluster.kernels.boxes import bounds, gaps
from daskcluster.kernels.cells import Ball
from daskcluster.kernels.components import NO_LABEL, lowest_label
from daskcluster.kernels.densities import weigh
from daskcluster.kernels.distances import distance_named
from daskcluster.kernels.few_nearest import nearest_others
from daskcluster.kernels.kdtree import build_tree
from daskcluster.kernels.nearest import pack
from daskcluster.kernels.radix import sorted_by_bits
from daskcluster.kernels.union_find import flatten, union_all

seeds = st.integers(0, 999)


@st.composite
def points(draw, least=1):
    """Scattered, or on a lattice so small that most rows repeat."""
    rng, shape = np.random.default_rng(draw(seeds)), (draw(st.integers(least, 200)), draw(st.integers(1, 6)))
    return rng.integers(0, 3, shape).astype(float) if draw(st.booleans()) else rng.normal(size=shape)


@given(points(), st.integers(2, 40))
def test_every_node_is_half_its_parent_in_a_tight_box(values, leaf_size):
    tree = build_tree(values, leaf_size)
    assert_array_equal(np.sort(tree.order), np.arange(len(values)))
    assert_array_equal(tree.points, values[tree.order])
    for node, (start, stop) in enumerate(zip(tree.start, tree.stop, strict=True)):
        own = tree.points[start:stop]
        assert_array_equal([tree.low[node], tree.high[node]], [own.min(axis=0), own.max(axis=0)])
        if node < len(tree.start) // 2:
            assert (tree.high[2 * node + 1] <= tree.low[2 * node + 2]).any()
        else:
            assert 0 < len(own) <= leaf_size


@given(points(2), st.sampled_from([1, 2, 3, np.inf]))
def test_the_gap_to_a_box_is_the_distance_to_its_closest_point(values, p):
    inside, queries, distance = values[::2], 2 * values[1::2], distance_named("minkowski", p)
    closest = queries.clip(inside.min(axis=0), inside.max(axis=0))
    found = distance.from_reduced(gaps(distance.norm, float(distance.p), queries, queries, bounds(inside)))
    assert_allclose(found, np.linalg.norm(queries - closest, p, axis=1))


@given(st.integers(1, 60), st.integers(0, 80), seeds)
def test_each_root_is_the_lowest_of_its_component(n, n_edges, seed):
    edges, parents = np.random.default_rng(seed).integers(0, n, (2, n_edges)), np.arange(n)
    union_all(parents, *edges)
    flatten(parents)
    _, labels = connected_components(coo_array((np.ones(n_edges), edges), (n, n)), directed=False)
    assert_array_equal(parents, np.unique(labels, return_index=True)[1][labels])


@given(points(6), st.integers(1, 5))
def test_a_centre_is_not_its_own_neighbour_even_among_copies(values, count):
    distances = cdist(values, values, "sqeuclidean") + np.diag(np.full(len(values), np.inf))
    indices, squared = nearest_others(pack(values), count)
    assert_allclose(squared, np.sort(distances)[:, :count])
    assert_allclose(np.take_along_axis(distances, indices, axis=1), squared)
    assert all(len(set(row)) == count for row in indices.tolist())


@example(3, 20, 2, 3e5, 0)  # too many cells for a key to carry its row
@given(st.integers(1, 3), st.integers(1, 30), st.sampled_from([1, 2, np.inf]), st.sampled_from([3, 40, 1e4]), seeds)
def test_a_few_queries_find_every_neighbour_among_many_rows(d, count, p, extent, seed):
    rng, distance = np.random.default_rng(seed), distance_named("minkowski", p)
    queries = rng.random((count, d)) * extent
    targets = np.vstack([rng.random((3000, d)) * extent, queries[1:].repeat(20, axis=0)])
    targets += rng.normal(size=targets.shape)
    ball, labels = Ball(distance.norm, float(distance.p), 1.0), rng.permutation(len(targets))
    near = cdist(queries, targets, "minkowski", p=p) <= 1
    assert_array_equal(weigh(queries, targets, labels / 2, ball=ball), near @ (labels / 2))
    assert_array_equal(lowest_label(queries, targets, labels, ball), np.where(near, labels, NO_LABEL).min(axis=1))


@given(st.integers(0, 3000), st.integers(0, 20), st.integers(0, 42), seeds)
def test_the_radix_sort_is_stable(n, low, width, seed):
    keys = np.random.default_rng(seed).integers(2 ** (low + width), size=n)
    assert_array_equal(sorted_by_bits(keys.copy(), low, low + width), keys[np.argsort(keys >> low, kind="stable")])
