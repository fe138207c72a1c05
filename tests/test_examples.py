"""The examples, and the manual's page on data, run as they stand at a small size."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskcluster as dc
from tests.support import blobs, same_partition

ROOT = Path(__file__).parent.parent
X, TRUTH = blobs()
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore:.*Zarr (format|V)")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def example(name, arguments):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](arguments.split())


def test_satellite():
    example("satellite", "--side 64 -k 4")
    labels = xr.open_zarr("satellite-out/classes.zarr").labels
    assert (set(np.unique(labels)), float(labels.x[0])) == ({dc.MISSING, 0, 1, 2, 3}, 500_000)
    np.save("cube.npy", X.reshape(20, 30, 4))
    example("satellite", "cube.npy --feature-axis 2 -k 3")
    assert same_partition(dc.load("satellite-out/classes.zarr").labels_, TRUTH)


def test_embeddings(capsys):
    example("embeddings", "--rows 600 -k 5")
    table = pd.read_parquet("embeddings-out/topics.parquet")
    assert (table.id[599], table.labels.nunique()) == ("doc-599", 5)
    assert "such as ['doc-" in capsys.readouterr().out
    np.save("own.npy", X)
    example("embeddings", "own.npy -k 3")
    assert same_partition(pd.read_parquet("embeddings-out/topics.parquet").labels, TRUTH)


def test_gps():
    example("gps", "--rows 3000")
    table = pd.read_parquet("gps-out/labels.parquet")
    assert list(table) == ["row", "id", "latitude", "longitude", "labels"]
    assert 10 <= table.labels.max() + 1 <= 13
    table.rename(columns={"latitude": "lat", "longitude": "lon"}).to_parquet("own.parquet")
    example("gps", "own.parquet --columns lat lon --out own")
    assert pd.read_parquet("own/labels.parquet").labels.equals(table.labels)


def test_the_gallery_has_every_method():
    gallery = runpy.run_path(str(ROOT / "examples" / "gallery.py"))
    shown = {type(model).__name__ for model in gallery["methods"](3, 1).values()}
    estimators = {name for name in dc.__all__ if name[0].isupper() and hasattr(getattr(dc, name), "fit")}
    assert estimators - shown == {"LabelPropagation", "LabelSpreading"}
    example("gallery", "--rows 300")
    assert plt.imread("gallery.png").shape[1] > 1500
