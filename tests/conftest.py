import dask
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes. A test that kills one starts a cluster of its own."""
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as workers:
        yield workers


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture
def write(tmp_path):
    """`write(array, chunks)` gives the path of a new zarr array."""
    names = (tmp_path / f"array-{n}.zarr" for n in range(10**6))

    def write_array(array, chunks="auto", **options):
        path = next(names)
        zarr.create_array(path, data=np.asarray(array), chunks=chunks, **options)
        return str(path)

    return write_array


@pytest.fixture(autouse=True)
def _private_scratch(tmp_path):
    with dask.config.set({"daskcluster.scratch": str(tmp_path / "scratch")}):
        yield
