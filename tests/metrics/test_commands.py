import csv

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import xarray as xr
from numpy.testing import assert_allclose

import daskcluster as dc
from daskcluster.cli import main
from tests.support import blobs, refusal, run

X, TRUTH = blobs(spread=3)


@pytest.fixture
def fitted(tmp_path):
    """A store with four bands and a truth, and a result from two of its bands, standardised."""
    data, result = str(tmp_path / "in.zarr"), str(tmp_path / "result.zarr")
    xr.Dataset({name: ("row", x) for name, x in zip("abcdt", [*X.T, TRUTH], strict=True)}).to_zarr(data, zarr_format=2)
    model = dc.KMeans(3, random_state=0).fit(dc.open_data(data, columns=["c", "a"], standardize=True))
    dc.write_labels(model.labels_, result, model=model)
    return data, result, np.asarray(model.labels_)


def test_score_reads_the_data_as_the_model_did(fitted, capsys):
    data, result, labels = fitted
    summary = run(capsys, "score", result, "--truth", "t", "--data", data, "--ignore-truth", "0")
    scaled, kept = X[:, [2, 0]] / X[:, [2, 0]].std(0), TRUTH > 0
    assert (summary["rows_compared"], summary["exact"]) == (400, True)
    assert summary["v_measure"] == pytest.approx(sklearn.metrics.v_measure_score(TRUTH[kept], labels[kept]))
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert summary[name] == pytest.approx(getattr(sklearn.metrics, f"{name}_score")(scaled, labels))
    sampled = run(capsys, "score", result, "--data", data, "--sample-size", 300)
    low, high = sampled["silhouette_95_interval"]
    assert low < sampled["silhouette"] < high and not sampled["exact"]
    assert "--truth, --data or both" in refusal(capsys, "score", result)


def test_summarize_writes_a_table_and_replaces_only_its_own(fitted, tmp_path, capsys):
    data, result, labels = fitted
    command = ("summarize", result, "--data", data, "--out", out := tmp_path / "table.csv")
    assert run(capsys, *command)["clusters"] == 3
    assert_allclose(pd.read_csv(out).c_mean, pd.Series(X[:, 2]).groupby(labels).mean())
    assert "--overwrite" in refusal(capsys, *command)
    run(capsys, *command, "--overwrite")
    out.write_text("mine")
    assert "will not be replaced" in refusal(capsys, *command, "--overwrite")
    assert [row["count"] for row in run(capsys, *command[:4])["table"]] == np.bincount(labels).tolist()
    assert main([*command[:4], "--quiet"]) == 0
    assert "a_mean" in capsys.readouterr().out


def test_text_stays_text_in_a_spreadsheet(write, tmp_path, capsys):
    pd.DataFrame({"=1+1": [-1.0, -3, 5], "@x": [0.0, 0, 0]}).to_parquet(data := tmp_path / "in.parquet")
    labels = write(np.array(["=A1", "=A1", "+A2"], np.dtypes.StringDType()))
    run(capsys, "summarize", labels, "--data", data, "--out", tmp_path / "table.csv")
    header, *rows = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert (header[3], header[7]) == ("'=1+1_mean", "'@x_mean")
    assert [(row[0], float(row[3])) for row in rows] == [("'+A2", 5), ("'=A1", -2)]


@pytest.mark.parametrize("kind", ["png", "svg", "pdf"])
def test_choose_k(kind, write, tmp_path, capsys):
    command = ("choose-k", write(blobs()[0]), "-k", "1:3,5:9:4", "--plot", tmp_path / f"k.{kind}")
    summary = run(capsys, *command)
    assert (summary["k"], [row["k"] for row in summary["scores"]]) == (3, [1, 2, 3, 5, 9])
    assert summary["scores"][0]["silhouette"] is None
    assert "--overwrite" in refusal(capsys, *command)


def test_choose_k_prints_a_table_and_refuses_a_bad_range(write, capsys):
    assert main(["choose-k", path := write(blobs()[0]), "-k", "2:3", "--quiet"]) == 0
    shown = capsys.readouterr().out
    assert "davies_bouldin" in shown and "try larger" in shown
    assert "FIRST:LAST" in refusal(capsys, "choose-k", path, "-k", "9:2")
