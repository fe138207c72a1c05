"""Finding out early that a cluster cannot do the work, and waiting for one that can."""

import pkgutil
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.utils import parse_timedelta

import daskcluster

_VERSION = "daskcluster:__version__"
_POLL_SECONDS = 0.2
_WARNING_SECONDS = 10

_checked: weakref.WeakSet = weakref.WeakSet()


def patience() -> float | None:
    """How many seconds a cluster may be without workers. None is for ever, since a batch queue may take hours."""
    return parse_timedelta(dask.config.get("daskcluster.wait", None))


def check_cluster(client: Any) -> None:
    """Once for each client: the scheduler and the workers must have this version of the package.

    A worker that cannot unpickle a task may drop its connection, so the question uses the standard library alone.
    """
    if client in _checked:
        return
    try:
        _check_version("the scheduler", client.run_on_scheduler(pkgutil.resolve_name, _VERSION))
    except ModuleNotFoundError as error:
        _check_version("the scheduler", error)
    if not client.nthreads():
        # A task, since an adaptive cluster starts workers only when it has some.
        wait_for(client, [client.submit(int, pure=False)])
    for address, answer in client.run(pkgutil.resolve_name, _VERSION, on_error="return").items():
        _check_version(f"the worker {address}", answer)
    _checked.add(client)


def _check_version(who: str, answer: Any) -> None:
    fix = f"install daskcluster {daskcluster.__version__} on the scheduler and on every worker"
    if isinstance(answer, ImportError):
        raise ImportError(f"{who} cannot import daskcluster: {fix}") from None
    if isinstance(answer, str) and answer != daskcluster.__version__:
        raise ImportError(f"{who} has daskcluster {answer}: {fix}")


def objections(client: Any, question: Callable[..., str | None], *args: Any) -> dict[str, str]:
    """By address, the text that `question(*args)` returns on any worker. One that dies meanwhile has no say."""
    check_cluster(client)
    answers = client.run(question, *args, on_error="return")
    return {address: answer for address, answer in answers.items() if isinstance(answer, str)}


def wait_for(client: Any, futures: Sequence, meanwhile: Callable[[], object] = lambda: None) -> None:
    """Wait until all are done. Raise the first failure, or TimeoutError once workers have been absent too long."""
    from distributed import wait

    where = f"the cluster at {client.scheduler.address}" if client.scheduler else "the cluster"
    limit, staffed, warned = patience(), time.monotonic(), False
    while True:
        for future in futures:
            if future.status in ("error", "cancelled"):
                future.result()
        meanwhile()
        pending = [future for future in futures if future.status != "finished"]
        if not pending:
            return
        try:
            wait(pending[-1], _POLL_SECONDS)
        except TimeoutError:
            if client.status != "running" or client.nthreads():
                staffed = time.monotonic()
        else:
            staffed = time.monotonic()
        idle = time.monotonic() - staffed
        if limit is not None and idle > limit:
            raise TimeoutError(
                f"{where} has had no workers for {limit:g} s: start some, or raise daskcluster.wait (--wait)"
            )
        if limit is None and idle > _WARNING_SECONDS and not warned:
            warnings.warn(f"{where} has no workers: waiting for one", RuntimeWarning, stacklevel=2)
            warned = True
