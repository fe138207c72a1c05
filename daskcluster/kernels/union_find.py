"""Disjoint sets in an int64 array of parents, which starts as `np.arange(n)`. A set's root is its lowest member."""

import numpy as np

from daskcluster.kernels.jit import inner


@inner
def find(parents: np.ndarray, member: int) -> int:
    """The root of a member's set. The path is halved on the way."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@inner
def union(parents: np.ndarray, a: int, b: int) -> bool:
    """Join two members' sets, and say whether they were apart."""
    a, b = find(parents, a), find(parents, b)
    parents[max(a, b)] = min(a, b)
    return a != b


@inner
def union_all(parents: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> None:
    for edge in range(len(firsts)):
        union(parents, firsts[edge], seconds[edge])


@inner
def flatten(parents: np.ndarray) -> None:
    """Point every member at its root. One sweep is enough, since a parent is never above its child."""
    for member in range(len(parents)):
        parents[member] = parents[parents[member]]
