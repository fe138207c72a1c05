from functools import partial

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import daskcluster as dc
from daskcluster.binning import bin_points, extent_of, feature_pair, principal_plane
from tests.support import blobs, chunkings, counted, memory_limit, peak_bytes, refusal, run

X, TRUTH = blobs()
PAIR = partial(feature_pair, 0, 1)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def binned(data, labels):
    rows = dc.open_data(data).rows(labels=labels)
    return bin_points(rows, PAIR, extent_of(rows, PAIR), (7, 9))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@settings(max_examples=10)
@given(chunkings(600))
def test_every_row_is_binned_alike_under_any_chunking(chunks):
    pixels = binned(da.from_array(X, (chunks, 4)), np.arange(600))
    expected, rows, columns = np.histogram2d(X[:, 1], X[:, 0], (7, 9))
    assert_array_equal(pixels.counts, expected)
    assert_array_equal(pixels.labels, binned(X, np.arange(600)).labels)
    for (down, across), row in np.ndenumerate(pixels.labels):
        inside = rows[down] <= X[row, 1] <= rows[down + 1] and columns[across] <= X[row, 0] <= columns[across + 1]
        assert inside if expected[down, across] else row == dc.MISSING


def test_the_plane_is_the_principal_one():
    plane, expected = principal_plane(dc.open_data(X + 1e6).rows(), False), PCA(2).fit(X)
    assert_allclose(abs(expected.components_ @ plane.directions), np.eye(2), atol=1e-6)
    assert_allclose(plane.shares, expected.explained_variance_ratio_)


def test_a_map_has_north_up_and_each_pixel_in_its_colour():
    values = np.array([[0, 0, 1], [-1, -2, 0]])
    ax = dc.plot.clusters(None, xr.DataArray(values, {"y": [10.0, 20], "x": [1.0, 2, 3]}, ("y", "x")))
    image, colors = ax.images[0].get_array(), dc.plot.cluster_colors(values)
    assert_allclose(image[0], [colors[0], colors[0], colors[1]])
    assert (np.ptp(image[1, 0, :3]), image[1, 1, 3]) == (0, 0)
    assert (ax.images[0].get_extent(), ax.get_ylim()) == ([0.5, 3.5, 25, 5], (5, 25))
    assert legend(ax) == ["0: 3 (50.0%)", "1: 1 (16.7%)", "noise: 1 (16.7%)", "skipped: 1 (16.7%)"]
    later = dc.plot.clusters(None, np.stack([values * 0, values]), layer=1)
    assert_array_equal(later.images[0].get_array(), image)


def test_points_name_their_axes():
    frame = pd.DataFrame(X[:, :2], columns=["lat", "lon"]).assign(kind=TRUTH)
    assert dc.plot.clusters(frame, "kind").get_xlabel() == "lon"
    assert dc.plot.clusters(X[:, :1], TRUTH).get_ylabel() == "cluster"
    ax = dc.plot.clusters(np.where(X > 30, np.nan, X), np.arange(600))
    assert ax.get_xlabel().startswith("principal component 1")
    assert legend(ax)[-1] == "582 more: 582 (97.0%)"
    assert dc.plot.clusters(np.ones((1, 3)), [0]).images[0].get_array()[..., 3].sum() == 1


def test_reads_and_memory_do_not_grow_with_the_rows():
    values = np.random.default_rng(0).random((2_000_000, 2), np.float32)
    stored, reads = counted(values, (20_000, 2))
    labels = da.from_array((values[:, 0] > 0.5).astype(np.int32), 20_000, name=False)
    with memory_limit("10MB"):
        dc.plot.clusters(stored, labels, bins=100)
        assert reads() == 2
        assert peak_bytes(lambda: dc.plot.clusters(stored, labels, bins=100)) < 12e6


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_the_command_uses_the_models_features(tmp_path, capsys, suffix):
    data, result, out = tmp_path / "t.parquet", tmp_path / "r.zarr", tmp_path / f"p.{suffix}"
    pd.DataFrame(X, columns=["a", "$b^$", "c", "d"]).assign(name="x").to_parquet(data)
    run(capsys, "kmeans", data, "--columns", "a,$b^$", "-k", 3, "--out", result)
    assert "--data" in refusal(capsys, "plot", result, "--out", out)
    assert run(capsys, "plot", result, "--data", data, "--out", out)["shows"] == "3 clusters, 600 rows"
    assert "--overwrite" in refusal(capsys, "plot", result, "--data", data, "--out", out)
    run(capsys, "plot", result, "--data", data, "--out", out, "--overwrite", "--extent", "0,5,10,15")
    out.write_bytes(b"mine")
    assert "will not be replaced" in refusal(capsys, "plot", result, "--data", data, "--out", out, "--overwrite")
    assert sorted(path.name for path in tmp_path.iterdir() if path.name != "scratch") == [out.name, "r.zarr", data.name]
