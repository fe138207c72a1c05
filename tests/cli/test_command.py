import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.cli import main
from tests.support import blobs, refusal, run

X, TRUTH = blobs()


@pytest.mark.parametrize(("method", "kind"), [("kmeans", dc.KMeans), ("minibatch-kmeans", dc.MiniBatchKMeans)])
def test_fit_then_predict(method, kind, write, tmp_path, capsys):
    path, expected = write(X, (100, 4)), kind(3, random_state=0).fit(X)
    summary = run(capsys, method, path, "-k", 3, "--out", tmp_path / "a.zarr")
    assert summary["sizes"] == {"0": 200, "1": 200, "2": 200}
    assert (summary["inertia"], summary["exact"]) == (pytest.approx(expected.inertia_), kind is dc.KMeans)
    assert_array_equal(xr.open_zarr(tmp_path / "a.zarr").labels, expected.labels_)
    run(capsys, "predict", tmp_path / "a.zarr", write(X[::-1]), "--out", tmp_path / "b.zarr")
    assert_array_equal(dc.load(tmp_path / "b.zarr").labels_, expected.labels_[::-1])


def test_input_options_and_the_plain_summary(tmp_path, capsys):
    bands = {name: (("y", "x"), X[:, n].reshape(20, 30)) for n, name in enumerate("abcd")}
    dataset = xr.Dataset(bands | {"w": (("y", "x"), np.ones((20, 30)))})
    dataset.a[0] = -9999
    dataset.to_zarr(tmp_path / "in.zarr", zarr_format=2)
    options = ["--columns", "c,a", "--nodata", "-9999", "--weights", "w", "--standardize"]
    assert main(["kmeans", str(tmp_path / "in.zarr"), "-k", "3", "--out", str(tmp_path / "out"), *options]) == 0
    shown = capsys.readouterr()
    assert "features    c, a\n" in shown.out
    assert "skipped     30 (5.0%)\n" in shown.out
    assert "100%" in shown.err


def test_on_a_cluster(write, cluster, tmp_path, capsys):
    common = ["kmeans", write(X, (100, 4)), "-k", 3, "--out", tmp_path / "out", "--overwrite"]
    expected = run(capsys, *common)["inertia"]
    for where in (["--scheduler", cluster.scheduler_address], ["--workers", 1]):
        assert run(capsys, *common, *where)["inertia"] == pytest.approx(expected)


def test_mistakes_are_one_line(write, tmp_path, capsys):
    path, out = write(X), tmp_path / "out"
    assert "no zarr array" in refusal(capsys, "kmeans", tmp_path / "typo", "-k", 3, "--out", out)
    assert "n_clusters must be" in refusal(capsys, "kmeans", path, "-k", 0, "--out", out)
    assert "-k" in refusal(capsys, "kmeans", path, "--out", out)
    assert "positive size" in refusal(capsys, "kmeans", path, "-k", 3, "--out", out, "--memory-limit", "lots")
    assert "--missing skip" in refusal(capsys, "kmeans", write(X * np.nan), "-k", 3, "--out", out)
    assert "replace an input" in refusal(capsys, "kmeans", path, "-k", 3, "--out", path, "--overwrite")
    assert not out.exists()


def test_help_imports_nothing_heavy():
    code = "import sys, daskcluster.cli as c; c.main(['--help']); sys.exit('numpy' in sys.modules)"
    assert b"kmeans" in subprocess.check_output([sys.executable, "-c", code])


def test_demo(capsys):
    assert main(["demo", "--rows", "20000"]) == 0
    assert "clusters    12\n" in capsys.readouterr().out


def test_predict_with_named_classes(write, tmp_path, capsys):
    names = np.array(["ash", "elm", "oak"])[TRUTH]
    dc.LabelSpreading().fit(X, np.where(np.arange(600) < 60, names, "")).save(tmp_path / "model")
    summary = run(capsys, "predict", tmp_path / "model", write(X), "--out", tmp_path / "out")
    assert_array_equal(np.array(summary["classes"])[dc.load(tmp_path / "out").labels_.compute()], names)
