"""Workers that die and join. `benchmarks/suites/faults.py` tries each fault apart, on more rows."""

import os

import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.engine.scheduler import Scheduler
from tests.operations.faults import FaultyCluster, Job, on_threads, one_for_each_class
from tests.support import blobs, refusal
from tests.test_promises import CASES


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyCluster(tmp_path_factory.mktemp("workers")) as cluster:
        yield cluster


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(**one_for_each_class(CASES))
def test_lost_and_new_workers_change_nothing(case, faulty, tmp_path):
    job = Job(case, tmp_path, 2400, blocks=4)
    expected, tasks = on_threads(job)
    faulty.staff(2)
    first = set(faulty.workers)
    labels = faulty.run(job, (tasks // 3, FaultyCluster.kill), (2 * tasks // 3, FaultyCluster.replace_all))
    assert_array_equal(labels, expected)
    assert faulty.busy - first, "a new worker took part"


def test_a_cluster_that_loses_every_worker_is_one_line(faulty, write, tmp_path, capsys):
    where = ["--scheduler", faulty.cluster.scheduler_address, "--wait", 1]
    command = ["kmeans", write(blobs()[0]), "-k", 3, "--out", tmp_path / "out", *where]
    line = faulty.run(lambda: refusal(capsys, *command), (1, FaultyCluster.kill), workers=1)
    assert "has had no workers for 1 s" in line
    assert "has had no workers for 1 s" in refusal(capsys, *command)
    assert not (tmp_path / "out").exists()


def test_a_task_that_kills_its_workers_is_one_line(faulty, write, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(dc.KMeans, "fit", lambda *_: Scheduler().each("crash", os._exit, [1]))
    monkeypatch.setattr(faulty.cluster.scheduler, "allowed_failures", 1)
    where = ["--scheduler", faulty.cluster.scheduler_address]
    line = faulty.run(lambda: refusal(capsys, "kmeans", write(blobs()[0]), "-k", 3, "--out", tmp_path / "o", *where))
    faulty.replace_all(None)
    assert "2 workers died in the step 'crash'" in line
