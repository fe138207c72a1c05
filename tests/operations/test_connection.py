"""A cluster that cannot do the work is one line, before the fit."""

import os
import socket

import psutil
import pytest
from distributed import Client

import daskcluster as dc
from daskcluster.cli import session
from daskcluster.engine import cluster as engine_cluster
from daskcluster.engine.scheduler import Scheduler
from tests.operations.faults import FaultyCluster
from tests.support import blobs, memory_limit, refusal

X, _ = blobs()


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyCluster(tmp_path_factory.mktemp("workers")) as cluster:
        yield cluster


@pytest.fixture
def line(write, tmp_path, capsys, monkeypatch):
    """`line(*options)` is the refusal of a k-means command that must not get as far as its fit."""
    monkeypatch.setattr(dc.KMeans, "fit", lambda *_: pytest.fail("the fit began"))
    return lambda *options: refusal(capsys, "kmeans", write(X), "-k", 3, "--out", tmp_path / "out", *options)


@pytest.fixture
def worker(faulty):
    """The options that reach one worker, which the test may spoil."""
    faulty.staff(1)
    yield "--scheduler", faulty.cluster.scheduler_address
    faulty.staff(0)


def test_no_scheduler(line, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"cannot reach the scheduler at {address}" in line("--scheduler", address, "--wait", 0.2)
        assert "TLS settings" in line("--scheduler", f"tls://{address}", "--wait", 0.2)
    file = tmp_path / "scheduler.json"
    assert "has not appeared after 0.2 s" in line("--scheduler-file", file, "--wait", 0.2)
    file.write_text("[]")
    assert "names no scheduler" in line("--scheduler-file", file, "--wait", 0.2)
    assert "only one of" in line("--scheduler-file", file, "--workers", 2)


def test_a_worker_without_the_package_or_with_another_version(faulty, worker, line, write):
    faulty.client.run(exec, "import daskcluster; daskcluster.__version__ = '0.0.1'", {})
    assert "has daskcluster 0.0.1: install" in line(*worker)
    faulty.client.run(exec, "import sys; sys.modules['daskcluster'] = None", {})
    assert "cannot import daskcluster: install" in line(*worker)
    with Client(faulty.cluster), pytest.raises(ImportError, match=r"the worker .* cannot import daskcluster"):
        dc.cluster_sizes(write([1, 2]))


def test_a_scheduler_without_the_package(worker, line, monkeypatch):
    monkeypatch.setattr(engine_cluster, "_VERSION", "absent_daskcluster:__version__")
    assert "the scheduler cannot import daskcluster" in line(*worker)


def _hide(prefix):
    """On a worker: as if `prefix` were not mounted here."""
    stat = os.stat

    def hiding(path, *args, **kwargs):
        return stat(f"{prefix}-absent" if str(path).startswith(prefix) else path, *args, **kwargs)

    os.stat = hiding


def test_an_output_or_scratch_that_a_worker_cannot_see(faulty, worker, line, tmp_path):
    (tmp_path / "private").mkdir()
    faulty.client.run(_hide, str(tmp_path / "private"))
    assert "cannot use the scratch folder" in line(*worker, "--scratch", tmp_path / "private" / "new")
    assert "cannot use the output" in line(*worker, "--out", tmp_path / "private" / "out")
    with pytest.raises(OSError, match="every worker shares"):
        dc.check_output(tmp_path / "private" / "out")
    assert not list((tmp_path / "private").iterdir())


def test_an_output_that_cannot_be_made(line, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write in" in line("--out", tmp_path / "file" / "out")


def test_a_lost_scheduler(write, tmp_path, capsys, monkeypatch):
    with FaultyCluster(tmp_path) as doomed:
        doomed.staff(1)
        scheduler = doomed.cluster.scheduler

        def lose(*_):
            for stream in scheduler.client_comms.values():
                stream.comm.abort()

        command = ["kmeans", write(X), "-k", 3, "--out", tmp_path / "out", "--scheduler", scheduler.address]
        assert "was lost" in doomed.run(lambda: refusal(capsys, *command), (1, lose), workers=1)


def test_the_library_warns_and_waits_for_a_first_worker(faulty, write, monkeypatch):
    faulty.staff(0)
    monkeypatch.setattr(engine_cluster, "_WARNING_SECONDS", 0)
    warned = []
    monkeypatch.setattr(engine_cluster.warnings, "warn", lambda text, *_, **__: (warned.append(text), faulty.add()))
    with Client(faulty.cluster):
        assert dc.cluster_sizes(write([1, 1])) == {1: 2}
    assert "has no workers" in warned[0]


def test_a_setting_cannot_exceed_what_workers_have(worker):
    with memory_limit("100MB"):
        assert Scheduler().budget.limit == 100_000_000
    with memory_limit("50GB"), pytest.raises(MemoryError, match="give the workers more memory"):
        Scheduler().budget.require(2e9, "this")


def test_local_workers_have_room_for_the_limit_and_listen_on_loopback(line):
    assert "for each process" in line("--workers", 4, "--memory-limit", "1PB")
    unset = dict.fromkeys(["storage_options", "scratch", "scheduler", "scheduler_file"])
    listening = {connection.laddr for connection in psutil.Process().net_connections()}
    with session.running(unset | {"workers": 1, "memory_limit": "300MB", "quiet": True}):
        scheduler = Scheduler()
        assert scheduler.budget.limit == 300_000_000
        [info] = scheduler.client.scheduler_info()["workers"].values()
        assert 0.6 * info["memory_limit"] == pytest.approx(800e6)
        [pid] = scheduler.client.run(os.getpid).values()
        sockets = [*psutil.Process().net_connections(), *psutil.Process(pid).net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr not in listening} == {"127.0.0.1"}
