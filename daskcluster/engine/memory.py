"""The memory limit: what it is, who shares it, and how a task waits for room."""

import ctypes
import os
import platform
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, ClassVar

import dask
import numpy as np
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

# Python, the libraries and the compiled kernels, which a Dask worker counts against its own limit.
_PROCESS_BYTES = 300_000_000
_MOST_PROCESS_BYTES = 500_000_000
# The shares of its own limit at which a Dask worker starts to spill, and stops taking tasks.
_SPILL_SHARE, _PAUSE_SHARE = 0.6, 0.8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_UNKNOWN_WORKER = {"memory_limit": 2_000_000_000, "nthreads": 1}


@dataclass(frozen=True)
class Budget:
    """`limit` bytes in each of `processes`, each with `threads` that share them."""

    limit: int
    threads: int
    processes: int = 1
    remedy: str = "raise daskcluster.memory-limit (--memory-limit)"

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        return self.threads * self.processes

    @property
    def per_task(self) -> int:
        """What to plan a task for: every thread runs one, and half the limit is left for held data."""
        return self.limit // (2 * self.threads)

    def require(self, needed: float, what: str, advice: str = "") -> None:
        """Refuse a job that cannot fit."""
        if needed > self.limit:
            raise MemoryError(
                f"{what} needs {format_bytes(int(needed))}, but the memory limit is "
                f"{format_bytes(self.limit)}: {self.remedy}" + (f", or {advice}" if advice else "")
            )


def local_budget() -> Budget:
    """What this process may use."""
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    return Budget(_configured_limit() or _available(int(time.monotonic())) // 2, threads)


def cluster_budget(client: Any) -> Budget:
    """What the tightest worker of a cluster may use."""
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values()) or [_UNKNOWN_WORKER]
    smallest = min(worker["memory_limit"] or _UNKNOWN_WORKER["memory_limit"] for worker in workers)
    default = max((smallest - _PROCESS_BYTES) // 2, smallest // 8)
    budget = Budget(_configured_limit() or default, max(worker["nthreads"] for worker in workers), len(workers))
    # Past this a worker would pause for good or be killed, whatever our own setting says.
    safe = max(int(smallest * _PAUSE_SHARE) - _PROCESS_BYTES, default)
    if budget.limit > safe and any(w is not _UNKNOWN_WORKER and w["memory_limit"] == smallest for w in workers):
        return replace(budget, limit=safe, remedy="give the workers more memory")
    return budget


def worker_memory(workers: int) -> int:
    """Dask's own limit for each of this many local workers: high enough that ours is the one that binds."""
    limit = _configured_limit()
    if limit is None:
        return _container_limit() // workers
    if limit * workers > _container_limit():
        raise MemoryError(
            f"{workers} workers with {format_bytes(limit)} each need more than this machine's "
            f"{format_bytes(_container_limit())}: lower --workers or --memory-limit, which is for each process"
        )
    return min(int((limit + _MOST_PROCESS_BYTES) / _SPILL_SHARE), _container_limit())


def _configured_limit() -> int | None:
    setting = dask.config.get("daskcluster.memory-limit", None)
    if setting is None:
        return None
    try:
        limit = parse_bytes(setting)
    except ValueError:
        limit = 0
    if limit <= 0:
        raise ValueError(f"the memory limit must be a positive size such as '4GB', not {setting!r}")
    return limit


@cache
def _container_limit() -> int:
    from distributed.system import memory_limit

    return memory_limit()


@lru_cache(1)
def _available(second: int) -> int:
    """Asked once a second, since asking takes as long as a pass over a small sample."""
    return min(psutil.virtual_memory().available, _container_limit())


@cache
def _reuse_freed_memory() -> None:
    """Undo the allocator setting that Dask gives its workers by default, under which a pass takes 40% longer.

    With it glibc maps and faults in every large array afresh. These are the values that glibc reaches by itself.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)


_room = threading.Condition()
_reserved = 0
_holder = threading.local()


class Spare:
    """An array that saves work, until its room is wanted. A process keeps only the latest, and a copy is empty."""

    _filled: ClassVar[weakref.WeakSet] = weakref.WeakSet()

    def __init__(self, array: np.ndarray | None = None) -> None:
        self.array = array
        if array is not None:
            with _room:
                self.fit_within(0)
                self._filled.add(self)

    def __reduce__(self) -> tuple:
        return Spare, ()

    @classmethod
    def fit_within(cls, room: int) -> None:
        with _room:
            for spare in cls._filled:
                if spare.array is not None and spare.array.nbytes > room:
                    spare.array = None


@contextmanager
def reserve(needed: int, limit: int) -> Iterator[None]:
    """Wait until this process's running tasks leave room for `needed` bytes. A lone task always runs."""
    global _reserved
    if getattr(_holder, "inside", False):  # the outer reservation covers this one
        yield
        return
    _reuse_freed_memory()
    with _room:
        _room.wait_for(lambda: not _reserved or _reserved + needed <= limit)
        _reserved += needed
        Spare.fit_within(limit - _reserved)
    _holder.inside = True
    try:
        yield
    finally:
        _holder.inside = False
        with _room:
            _reserved -= needed
            _room.notify_all()
