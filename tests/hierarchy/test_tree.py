"""Cutting, saving, drawing and the commands."""

import dask.array as da
import matplotlib.figure
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.base import clone

import daskcluster as dc
from tests.support import blobs, refusal, run, same_partition

X, TRUTH = blobs()
MODELS = [
    dc.AgglomerativeClustering(7),
    dc.AgglomerativeClustering(7, linkage="single", max_leaves=50),
    dc.DivisiveClustering(7, max_leaves=50),
    dc.BisectingKMeans(7, random_state=0),
]


@pytest.fixture(params=MODELS, ids=["ward", "single", "summarised", "bisecting"])
def model(request):
    return clone(request.param)


def test_cuts_are_scipys(model):
    Z = model.fit(X).linkage_matrix_
    for k in (1, 3, 6):
        assert same_partition(model.cut(k), hierarchy.fcluster(Z, k, "maxclust")[model.leaves_])
    between = Z[-4:-2, 2].mean()
    assert same_partition(model.cut(distance=between), hierarchy.fcluster(Z, between, "distance")[model.leaves_])
    assert_array_equal(model.cut(7), model.labels_)
    for arguments, message in [
        ({}, "exactly one"),
        ({"n_clusters": 601}, "cannot give"),
        ({"distance": -1}, "least 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.cut(**arguments)


def test_a_cut_through_inversions_is_scipys():
    model = dc.AgglomerativeClustering(linkage="centroid").fit(X)
    Z = model.linkage_matrix_
    for height in Z[:-1, 2][np.diff(Z[:, 2]) < 0][-5:] - 1e-9:
        assert same_partition(model.cut(distance=height), hierarchy.fcluster(Z, height, "distance"))


def test_a_cut_of_a_cube_keeps_its_coordinates_and_holes(model):
    cube = xr.DataArray(X.reshape(20, 30, 4).copy(), {"y": np.arange(20) * 10.0}, ("y", "x", "band"))
    cube[3, 4, 0] = np.nan
    labels = model.fit(dc.open_data(cube.chunk(y=7), feature_axis="band", missing="skip")).cut(3)
    assert isinstance(labels.data, da.Array)
    assert_array_equal(labels.y, cube.y)
    assert same_partition(labels, np.where(np.arange(600) == 94, dc.MISSING, TRUTH))
    assert labels.values[3, 4] == dc.MISSING


def test_a_loaded_model_is_cut_if_its_rows_were_saved(model, write, tmp_path):
    model.fit(write(X, (100, 4))).save(tmp_path / "whole", per_row=True)
    assert_array_equal(dc.load(tmp_path / "whole").cut(4), model.cut(4))
    model.save(tmp_path / "small")
    small = dc.load(tmp_path / "small")
    assert_array_equal(small.leaf_labels(4), model.leaf_labels(4))
    with pytest.raises(ValueError, match="per_row=True"):
        small.cut(4)


def test_a_new_fit_forgets_the_old_leaves():
    model = dc.AgglomerativeClustering(3, max_leaves=50).fit(X)
    assert_array_equal(model.fit(-X[:40]).predict(-X[:40]), model.labels_)
    model.set_params(linkage="single")
    assert_array_equal(model.fit(X).predict(X), model.labels_)


def new_axes(**options):
    return matplotlib.figure.Figure().add_subplot(**options)


def test_a_dendrogram_has_scipys_order_and_heights():
    Z = hierarchy.linkage(X[:12], "average")
    ax = dc.plot.dendrogram(Z, labels=list("abcdefghijkl"), ax=new_axes())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["abcdefghijkl"[i] for i in hierarchy.leaves_list(Z)]
    assert_allclose(np.unique([line.get_ydata() for line in ax.lines]), [0, *Z[:, 2]])


@pytest.mark.parametrize("style", ["upright", "fan"])
def test_a_truncated_dendrogram_counts_every_row(model, style):
    ax = new_axes(projection="polar" if style == "fan" else None)
    dc.plot.dendrogram(model.fit(X), style=style, max_leaves=5, n_clusters=3, ax=ax).figure.draw_without_rendering()
    names = [text.get_text() for text in (ax.texts if style == "fan" else ax.get_xticklabels())]
    counts = [int(name.split("(")[1][:-1]) if "(" in name else 1 for name in names]
    assert sorted(counts) == sorted(np.bincount(model.cut(5)))
    assert {line.get_color() for line in ax.lines} == {"C0", "C1", "C2", "black"}


@pytest.mark.parametrize(
    ("arguments", "exact"),
    [
        (["agglomerative", "-k", 3], True),
        (["agglomerative", "--linkage", "single", "--distance-threshold", 5, "--metric", "manhattan"], True),
        (["agglomerative", "-k", 3, "--linkage", "average", "--max-leaves", 50], False),
        (["divisive", "-k", 3, "--max-leaves", 50], False),
        (["bisecting-kmeans", "-k", 3], True),
    ],
)
def test_commands_write_a_result_that_can_be_cut(arguments, exact, write, tmp_path, capsys):
    out = tmp_path / "result.zarr"
    summary = run(capsys, *arguments, write(X, (100, 4)), "--out", out)
    assert (summary["clusters"], summary["exact"]) == (3, exact)
    assert same_partition(xr.open_zarr(out).labels, TRUTH)
    assert sorted(dc.cluster_sizes(dc.load(out).cut(2)).values()) == [200, 400]


def test_a_command_needs_a_place_to_cut(write, tmp_path, capsys):
    assert "exactly one of -k" in refusal(capsys, "divisive", write(X), "--out", tmp_path / "result.zarr")
