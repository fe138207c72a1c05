"""Running tasks on the active Dask scheduler."""

import uuid
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.core import flatten
from dask.task_spec import DataNode, List, Task, TaskRef

from daskcluster.engine import progress
from daskcluster.engine.blas import serial_blas
from daskcluster.engine.cluster import check_cluster, patience, wait_for
from daskcluster.engine.memory import Budget, cluster_budget, local_budget, reserve

Graph = dict[Any, Any]
FAN_IN = 4


def unique(name: str) -> str:
    """A task name that no other pass shares, so that a cluster never serves an earlier result.

    The dashboard shows `name` up to its first word with a digit or underscore, or of eight letters from a-f.
    """
    return f"{name}-0{uuid.uuid4().hex}"


class Scheduler:
    """Where tasks run: Dask's active scheduler, or with `local` one that shares this process's memory."""

    def __init__(self, *, local: bool = False) -> None:
        self._get = get_scheduler() or dask.threaded.get
        self.client: Any = getattr(self._get, "__self__", None)
        if local and not self.shares_memory:
            self._get, self.client = dask.threaded.get, None

    @property
    def shares_memory(self) -> bool:
        """Whether tasks run in this process."""
        return not self.client and getattr(self._get, "__module__", "") != "dask.multiprocessing"

    @cached_property
    def budget(self) -> Budget:
        return cluster_budget(self.client) if self.client else local_budget()

    def compute(self, name: str, graph: Graph, keys: list, steps: Sequence, *, brief: bool = False) -> list:
        """The values of `keys`. Progress counts the tasks in `steps`."""
        with _large_graphs_allowed():
            if self.client:
                check_cluster(self.client)
            if not progress.is_shown():
                watched = self.client and patience() is not None
                return self._follow(graph, keys, (), lambda _: None) if watched else list(self._get(graph, keys))
            with progress.bar(name, len(steps), brief=brief) as advance:
                if self.client:
                    return self._follow(graph, keys, steps, advance)
                counted = set(steps)
                with Callback(posttask=lambda key, *_: key in counted and advance(1)):
                    return list(self._get(graph, keys))

    def _follow(self, graph: Graph, keys: list, steps: Sequence, advance: Callable[[int], object]) -> list:
        # A future on a step itself would pin its result in a worker's memory.
        name = unique("progress")
        marks = {(name, i): Task((name, i), _ignore, TaskRef(step)) for i, step in enumerate(steps)}
        results, ends = self._get(graph | marks, [keys, list(marks)], sync=False)
        futures, running = [*ends, *flatten(results)], ends

        def count_ended() -> None:
            nonlocal running
            before, running = len(running), [end for end in running if not end.done()]
            advance(before - len(running))

        try:
            wait_for(self.client, futures, count_ended)
            advance(len(running))
            return list(self.client.gather(results))
        finally:
            for future in futures:  # or a traceback would keep the cluster at work
                future.release()

    def hold(self, name: str, graph: Graph, keys: list, *, brief: bool = False) -> list:
        """Compute `keys` and keep them where they are. Give the results to later tasks through `refer`.

        On a cluster they are futures, which Dask rebuilds if their worker dies.
        """
        if not self.client:
            return self.compute(name, graph, keys, keys, brief=brief)
        check_cluster(self.client)
        with _large_graphs_allowed():
            futures = self._get(graph, keys, sync=False)
        name_of_wait = unique("wait")
        waits = {(name_of_wait, i): Task((name_of_wait, i), _ignore, f) for i, f in enumerate(futures)}
        self.compute(name, waits, list(waits), list(waits), brief=brief)
        return list(futures)

    def refer(self, held: Any) -> Any:
        """A task's argument that stands for one of `hold`'s results."""
        return held if self.client else literal(held)

    def each(
        self,
        name: str,
        function: Callable[..., Any],
        items: Sequence,
        *args: Any,
        memory: int = 0,
        combine: Callable[[Any, Any], Any] | None = None,
    ) -> Any:
        """`function(item, *args)` for every item, each a task that takes up to `memory` bytes.

        Returns the list of results or, with `combine`, their reduction in order. Tasks may run twice.
        """
        self.budget.require(memory, f"the step '{name}'")
        job = Job(function, args, memory, self.budget.limit)
        if len(items) == 1 and not self.client:
            return job(items[0]) if combine else [job(items[0])]
        token, shared = unique(name), unique("arguments")
        keys = [(token, i) for i in range(len(items))]
        graph: Graph = {shared: DataNode(shared, job)}
        for key, item in zip(keys, items, strict=True):
            graph[key] = Task(key, Job.__call__, TaskRef(shared), literal(item))
        if combine is None:
            return self.compute(name, graph, keys, keys, brief=not self.client)
        return self.compute(name, graph, [add_tree(graph, keys, combine)], keys, brief=not self.client)[0]


@dataclass(frozen=True, repr=False)
class Job:
    """A function with its shared arguments, run once the process has room for it."""

    function: Callable[..., Any]
    args: tuple
    memory: int
    limit: int

    def __call__(self, *items: Any) -> Any:
        with reserve(self.memory, self.limit), serial_blas():
            return self.function(*items, *self.args)


def literal(value: Any) -> Any:
    """A task's argument that Dask neither searches for keys nor hashes."""
    return DataNode("literal", value)


def add_tree(graph: Graph, keys: list, combine: Callable[[Any, Any], Any]) -> Hashable:
    """Add tasks that combine `keys` in order, a few at a time, and return the key of the total."""
    while len(keys) > 1:
        name, groups = unique("merge"), [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
        keys = [(name, i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, reduce, combine, List(*map(TaskRef, group)))
    return keys[0]


def graph_of(array: Any) -> Graph:
    """The optimised tasks behind a Dask array."""
    return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))


def _ignore(_: Any) -> None:
    return None


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """Centres travel in the graph, since scattered data is lost with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
