"""Tables on an S3 server on loopback."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.engine.samples import all_rows
from tests.operations.test_object_storage import bucket, files, options  # noqa: F401
from tests.support import blobs

X, TRUTH = blobs()
FRAME = pd.DataFrame(X, columns=list("abcd"))


@pytest.mark.filterwarnings("ignore::UserWarning:zarr")
def test_tables_in_and_out(bucket, files, options):  # noqa: F811
    remote = {"storage_options": options}
    for number in range(12):
        files.pipe_file(f"{bucket}/t/part.{number}.parquet", FRAME[50 * number : 50 * number + 50].to_parquet())
    files.pipe_file(f"{bucket}/t.csv", FRAME.to_csv(index=False).encode())
    with files.open(f"{bucket}/t.npy", "wb") as file:
        np.save(file, X)
    dc.convert(f"{bucket}/t.csv", f"{bucket}/t.zarr", **remote)
    for name in ("t", "t/*.parquet", "t.npy", "t.zarr"):
        assert_array_equal(all_rows(dc.open_data(f"{bucket}/{name}", **remote).rows()).values, X)
    for overwrite in (False, True):
        dc.export(TRUTH, f"{bucket}/out.parquet", data=f"{bucket}/t", keep=["c"], overwrite=overwrite, **remote)
    assert_array_equal(pd.read_parquet(f"{bucket}/out.parquet", **remote)[["c", "labels"]], np.c_[X[:, 2], TRUTH])
    assert not [name for name in files.ls(bucket) if "partial" in name]
    with pytest.raises(FileNotFoundError, match=r"typo\.parquet"):
        dc.open_data(f"{bucket}/typo.parquet", **remote)
