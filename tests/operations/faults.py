"""A cluster of worker processes that are killed and added at chosen moments of a fit."""

import asyncio
import logging
import multiprocessing
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import zarr
from dask.callbacks import Callback
from distributed import Client, LocalCluster, SchedulerPlugin, Worker
from sklearn.base import clone

import daskcluster as dc
from daskcluster.engine import plan
from tests.support import blobs

# Workers are forked from one process that has imported the libraries, so that a new one joins within a short fit.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "tests.operations.preloaded"])


def _serve(address, name, folder):
    async def serve():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
        async with Worker(address, name=name, nthreads=1, memory_limit="2GB", **options) as worker:
            await worker.finished()

    logging.disable()
    asyncio.run(serve())


class FaultyCluster(SchedulerPlugin):
    """While it is open, its client is the active one."""

    def __init__(self, folder):
        self.folder, self.workers, self.started = Path(folder), {}, 0
        self.finished, self.faults, self.busy = 0, [], set()

    def __enter__(self):
        with ExitStack() as stack:
            options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
            self.cluster = LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options)
            stack.enter_context(self.cluster)
            self.cluster.scheduler.add_plugin(self)
            stack.callback(self._kill_all)
            self.client = stack.enter_context(Client(self.cluster))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def transition(self, key, start, finish, *_, worker=None, **__):
        if (start, finish) != ("processing", "memory"):
            return
        self.finished += 1
        name = self.cluster.scheduler.workers[worker].name
        self.busy.add(name)
        while self.faults and self.faults[0][0] <= self.finished and name in self.workers:
            self.faults.pop(0)[1](self, name)

    def add(self, _=None):
        self.started += 1
        name = f"worker-{self.started}"
        arguments = self.cluster.scheduler_address, name, str(self.folder)
        self.workers[name] = _PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        self.workers[name].start()

    def kill(self, name):
        """As a fault, it takes the worker that has just finished a task, so that a result is always lost."""
        process = self.workers.pop(name)
        process.kill()
        process.join()

    def replace_all(self, _):
        """Whatever was held is lost, and only a newcomer can finish the fit."""
        self._kill_all()
        self.add()

    def _kill_all(self):
        for name in list(self.workers):
            self.kill(name)

    def staff(self, count):
        while len(self.workers) > count:
            self.kill(next(reversed(self.workers)))
        while len(self.workers) < count:
            self.add()
        deadline = time.monotonic() + 120
        while {worker["name"] for worker in self.client.scheduler_info()["workers"].values()} != set(self.workers):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def run(self, job, *faults, workers=2):
        """`job()`, with each `(tasks, fault)` applied once that many tasks have finished."""
        self.staff(workers)
        self.finished, self.faults, self.busy = 0, list(faults), set()
        try:
            with dask.config.set({"daskcluster.wait": 120}):
                result = job()
            assert not self.faults, "the job ended before its fault"
        finally:
            self.faults = []
        return result


class Job:
    """A case's estimator, from a store of many blocks to a written result. The groups touch, so that labels are
    sensitive to any change in the fit."""

    def __init__(self, case, folder, n_rows, blocks=8):
        X, truth = blobs(n_rows, spread=0.5)
        X[::4] += 4 * np.random.default_rng(0).standard_normal(X[::4].shape)
        self.case, self.folder, self.block_bytes = case, Path(folder), X.nbytes // blocks
        self.y = np.where(np.arange(n_rows) % 10 == 1, truth, -1) if case.supervised else None
        zarr.create_array(self.folder / "points.zarr", data=X, chunks=(n_rows // blocks, 4), overwrite=True)

    def __call__(self):
        out = self.folder / "result.zarr"
        with (
            mock.patch.object(plan, "_READ_BYTES", self.block_bytes),
            dask.config.set({"daskcluster.scratch": str(self.folder / "scratch")}),
        ):
            model = clone(self.case.estimator).fit(self.folder / "points.zarr", self.y)
            dc.write_labels(model.labels_, out, model=model, overwrite=True)
        return zarr.open_array(out / "labels", mode="r")[:]


def on_threads(job):
    """The job's result, and how many tasks it took. On two workers it takes about as many."""
    tasks = []
    with dask.config.set(scheduler="threads", num_workers=2), Callback(posttask=lambda key, *_: tasks.append(key)):
        return job(), len(tasks)


def one_for_each_class(cases):
    """As the arguments of `pytest.mark.parametrize`."""
    first = {type(case.estimator).__name__: case for case in reversed(cases)}
    return {"argnames": "case", "argvalues": list(first.values()), "ids": list(first)}
