"""What any release stored still opens, and means the same."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.storage.publishing import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_models_and_a_result_open(version, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / f"format-{version}.zip", tmp_path)
    expected, classes = np.load(tmp_path / "expected.npz"), set()
    for path in tmp_path.glob("*.zarr"):
        model = dc.load(path)
        classes.add(type(model))
        assert_array_equal(model.labels_, expected[f"{path.stem}.labels"], path.name)
        assert_array_equal(model.predict(expected["new"]), expected[f"{path.stem}.predicted"], path.name)
    assert len(classes) >= 13
    assert_array_equal(xr.open_zarr(tmp_path / "result.zarr").labels, expected["result.labels"])
