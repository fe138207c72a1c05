"""The memory limit: what it is, who shares it, and how a task waits for room."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

# Python, the libraries and the compiled kernels, which a Dask worker counts against its own limit.
_PROCESS_BYTES = 300_000_000
_UNKNOWN_WORKER = {"memory_limit": 2_000_000_000, "nthreads": 1}


@dataclass(frozen=True)
class Budget:
    """`limit` bytes in each of `processes`, each with `threads` that share them."""

    limit: int
    threads: int
    processes: int = 1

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
                f"{format_bytes(self.limit)}: raise daskcluster.memory-limit (--memory-limit)"
                + (f", or {advice}" if advice else "")
            )


def local_budget() -> Budget:
    """What this process may use."""
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    return Budget(_configured_limit() or _available() // 2, threads)


def cluster_budget(client: Any) -> Budget:
    """What the tightest worker of a cluster may use."""
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values()) or [_UNKNOWN_WORKER]
    smallest = min(worker["memory_limit"] or _UNKNOWN_WORKER["memory_limit"] for worker in workers)
    limit = _configured_limit() or max((smallest - _PROCESS_BYTES) // 2, smallest // 8)
    return Budget(limit, max(worker["nthreads"] for worker in workers), len(workers))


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


def _available() -> int:
    return min(psutil.virtual_memory().available, _container_limit())


_room = threading.Condition()
_reserved = 0
_holder = threading.local()


@contextmanager
def reserve(needed: int, limit: int) -> Iterator[None]:
    """Wait until this process's running tasks leave room for `needed` bytes. A lone task always runs."""
    global _reserved
    if getattr(_holder, "inside", False):  # the outer reservation covers this one
        yield
        return
    with _room:
        _room.wait_for(lambda: not _reserved or _reserved + needed <= limit)
        _reserved += needed
    _holder.inside = True
    try:
        yield
    finally:
        _holder.inside = False
        with _room:
            _reserved -= needed
            _room.notify_all()
