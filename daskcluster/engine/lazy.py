"""Lazy arrays made block by block, and written chunk by chunk."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten, get_dependencies
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from daskcluster.engine.grid import Edges, Region, chunks_of, edges_of, regions_of
from daskcluster.engine.scheduler import Graph, Job, Scheduler, literal, unique


def lazy_array(name: str, graph: Graph, keys: Sequence, edges: Edges, tail: tuple[int, ...], dtype: Any) -> da.Array:
    """A Dask array whose chunks are the tasks `keys`, which it renames: one for each piece, in C order."""
    token, chunks = unique(name), chunks_of(edges) + tuple((length,) for length in tail)
    positions = itertools.product(*(range(len(axis)) for axis in chunks))
    for position, key in zip(positions, keys, strict=True):
        task = graph.pop(key)
        graph[token, *position] = Task((token, *position), task.func, *task.args)
    return da.Array(graph, token, chunks, meta=np.empty((0,) * len(chunks), dtype))


def from_regions(
    name: str,
    function: Callable[..., np.ndarray],
    edges: Edges,
    *args: Any,
    dtype: Any,
    tail: tuple[int, ...] = (),
    memory: int = 0,
) -> da.Array:
    """A Dask array whose every chunk is `function(number, region, *args)`."""
    shared = unique("arguments")
    graph: Graph = {shared: DataNode(shared, Job(function, args, memory, Scheduler().budget.limit))}
    keys = []
    for number, region in enumerate(regions_of(edges)):
        keys.append((name, number))
        graph[name, number] = Task((name, number), Job.__call__, TaskRef(shared), number, literal(region))
    return lazy_array(name, graph, keys, edges, tail, dtype)


def evenly_chunked(array: Any) -> da.Array:
    """With chunks of one known shape, as zarr needs. Chunks that already are stay as they are."""
    if isinstance(array, np.ndarray):
        return da.from_array(
            array, chunks=da.core.normalize_chunks("auto", array.shape, 2**23, array.dtype), name=False
        )
    if math.isnan(array.size):
        array = array.copy().compute_chunk_sizes()
    if all(axis[0] and len(set(axis[:-1])) <= 1 and 0 < axis[-1] <= axis[0] for axis in array.chunks):
        return array
    return array.rechunk(tuple(max(max(axis), 1) for axis in array.chunks))


def write_arrays(
    name: str, targets: Sequence[tuple[da.Array, Callable[[Region, np.ndarray], None]]], *, local: bool
) -> None:
    """Compute the arrays together, and give each chunk to its array's writer."""
    arrays = [array for array, _ in targets]
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    tasks = dict(da.optimize(merged, [array.__dask_keys__() for array in arrays]))
    uses = Counter(used for key in tasks for used in get_dependencies(tasks, key))
    uses.update(flatten([array.__dask_keys__() for array in arrays]))
    keys = []
    for array, write in targets:
        token = unique(name)
        regions = regions_of(edges_of(array.chunks))
        for number, (chunk, region) in enumerate(zip(flatten(array.__dask_keys__()), regions, strict=True)):
            keys.append((token, number))
            # A chunk that nothing else needs is made inside its writer's task, and never moves.
            made = tasks.pop(chunk) if uses[chunk] == 1 and isinstance(tasks[chunk], Task) else TaskRef(chunk)
            tasks[token, number] = Task((token, number), write, literal(region), made)
    Scheduler(local=local).compute(name, tasks, keys, keys, brief=local)
