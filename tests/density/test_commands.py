import xarray as xr
from numpy.testing import assert_array_equal

import daskcluster as dc
from tests.support import blobs, refusal, run, same_partition

X, TRUTH = blobs()


def test_dbscan_predicts_only_with_its_rows(capsys, write, tmp_path):
    path, out, again = write(X, (100, 4)), tmp_path / "out.zarr", tmp_path / "again.zarr"
    summary = run(capsys, "dbscan", path, "--eps", 0.7, "--out", out)
    expected = dc.DBSCAN(0.7).fit(X)
    assert (summary["core_rows"], summary["exact"]) == (expected.n_core_samples_, True)
    assert_array_equal(xr.open_zarr(out).core_mask, expected.core_mask_)
    assert "--keep-rows" in refusal(capsys, "predict", out, path, "--out", again)
    run(capsys, "dbscan", path, "--eps", 0.7, "--keep-rows", "--out", out, "--overwrite")
    run(capsys, "predict", out, path, "--out", again)
    assert_array_equal(xr.open_zarr(again).labels, expected.labels_)


def test_eps_auto(capsys, write, tmp_path):
    path, out = write(X), tmp_path / "out.zarr"
    assert "number or auto" in refusal(capsys, "dbscan", path, "--eps", "wide", "--out", out)
    assert "--weights" in refusal(capsys, "dbscan", path, "--eps", "auto", "--weights", write(TRUTH), "--out", out)
    summary = run(capsys, "dbscan", path, "--eps", "auto", "--standardize", "--out", out)
    assert (summary["clusters"], summary["eps"]) == (3, dc.choose_eps(dc.open_data(X, standardize=True)))


def test_density_peaks(capsys, write, tmp_path):
    path, out, again = write(X), tmp_path / "out.zarr", tmp_path / "again.zarr"
    summary = run(capsys, "density-peaks", path, "-k", 3, "--density", "gaussian", "--keep-rows", "--out", out)
    expected, result = dc.DensityPeaks(3, density="gaussian").fit(X), xr.open_zarr(out)
    assert (summary["center_rows"], summary["cutoff"]) == (expected.center_indices_.tolist(), expected.cutoff_)
    assert same_partition(result.labels, TRUTH)
    assert_array_equal(result.delta, expected.delta_)
    run(capsys, "predict", out, path, "--out", again)
    assert_array_equal(xr.open_zarr(again).labels, result.labels)
