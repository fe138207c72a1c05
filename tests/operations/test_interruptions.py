"""Signals, a full disk and damaged input leave the input and an earlier result whole, and no false result."""

import asyncio
import errno
import gc
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from zarr.storage import LocalStore

import daskcluster as dc
from daskcluster.storage import writing
from tests.support import refusal
from tests.test_promises import CASES, FEW_LABELS, X

# The real command, held up as it writes its labels so that a signal finds it with both scratch and a draft.
PAUSED_COMMAND = """
import signal, sys, time
from daskcluster.cli import main
from daskcluster.storage.writing import ArrayWriter

def finish(self, finish=ArrayWriter.finish):
    finish(self)
    print("writing", flush=True)
    time.sleep(120)

ArrayWriter.finish = finish
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
sys.exit(main(sys.argv[1:]))
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def out(tmp_path):
    """An earlier result."""
    dc.write_labels([0, 1], tmp_path / "out.zarr")
    return tmp_path / "out.zarr"


@pytest.mark.parametrize(
    ("number", "where"), [(signal.SIGINT, ["--workers", "1"]), (signal.SIGTERM, []), (signal.SIGKILL, [])]
)
def test_a_signal(number, where, write, out, tmp_path):
    path = write(np.tile(X, (100, 1)), (60_000, 4))
    before = contents(tmp_path)
    arguments = ["kmeans", path, "-k", "3", "--out", out, "--overwrite", "--memory-limit", "12MB", "-q", *where]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PAUSED_COMMAND, *arguments], start_new_session=True, **pipes) as job:
        assert job.stdout.readline() == "writing\n", job.stderr.read()
        [draft], [scratch] = tmp_path.glob(".out.zarr.partial-*"), tmp_path.glob(".daskcluster-scratch-*")
        os.killpg(job.pid, number)  # as a terminal or a batch system does
        _, errors = job.communicate(timeout=60)
    if number == signal.SIGKILL:
        assert before.items() <= contents(tmp_path).items()
        with pytest.raises(ValueError, match="never finished"):
            dc.load(draft)
    else:
        assert (job.returncode, errors.strip()) == (128 + number, "Error: interrupted")
        assert not scratch.exists()
        assert contents(tmp_path) == before


def test_a_full_disk(write, out, tmp_path, capsys, monkeypatch):
    path, store = write(X), LocalStore.set
    before = contents(tmp_path)

    async def full(self, key, value):
        if key.startswith("c/"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        await store(self, key, value)

    monkeypatch.setattr(LocalStore, "set", full)
    line = refusal(capsys, "kmeans", path, "-k", 3, "--out", out, "--overwrite")
    assert f"cannot write {out}: No space left" in line
    assert contents(tmp_path) == before


@pytest.mark.parametrize("case", CASES, ids=lambda case: type(case.estimator).__name__)
def test_a_damaged_chunk(case, write, out, tmp_path):
    path = write(X, (100, 4))
    chunk = Path(path, "c", "4", "0")
    chunk.write_bytes(chunk.read_bytes()[:-20])
    before, model = contents(tmp_path), clone(case.estimator)
    with pytest.raises(OSError, match=f"cannot read {path}"):
        dc.write_labels(model.fit_predict(path, FEW_LABELS if case.supervised else None), out, overwrite=True)
    assert not hasattr(model, "labels_")
    gc.collect()
    assert contents(tmp_path).items() - {("scratch", False)} == before.items()


@pytest.mark.parametrize("text", ['{"zarr_f', '{"zarr_format": 3, "node_type": "array"}'])
def test_damaged_metadata_names_its_store(text, write, tmp_path, capsys):
    path = write(X)
    Path(path, "zarr.json").write_text(text)
    assert path in refusal(capsys, "kmeans", path, "-k", 3, "--out", tmp_path / "out")


def test_a_task_that_outlives_a_failed_write_leaves_no_draft(tmp_path, monkeypatch):
    writing_began, failed, ended = threading.Event(), threading.Event(), threading.Event()
    store, write = LocalStore.set, writing._write

    async def slow(self, key, value):
        if key.startswith("c/"):
            writing_began.set()
            await asyncio.to_thread(failed.wait, 60)
        await store(self, key, value)

    def fail_second(part):
        if part[0] and writing_began.wait(60):
            raise OSError("lost")
        return part

    monkeypatch.setattr(LocalStore, "set", slow)
    monkeypatch.setattr(writing, "_write", lambda *args: (write(*args), ended.set()))
    with dask.config.set(num_workers=2), pytest.raises(OSError, match="lost"):
        dc.write_labels(da.arange(2, chunks=1).map_blocks(fail_second, meta=FEW_LABELS), tmp_path / "out")
    failed.set()
    assert ended.wait(60)
    assert contents(tmp_path) == {}
