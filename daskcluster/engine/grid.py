"""Regions of an array: its chunks, and the blocks planned from them."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

Region = tuple[slice, ...]
Edges = tuple[tuple[int, ...], ...]
"""For each axis, where its pieces start, and then its length."""


def edges_of(chunks: Sequence[Sequence[int]]) -> Edges:
    """From Dask's form, which lists each piece's length."""
    return tuple((0, *itertools.accumulate(map(int, lengths))) for lengths in chunks)


def regular_edges(shape: Sequence[int], piece: Sequence[int]) -> Edges:
    return tuple((*range(0, length, max(step, 1)), length) for length, step in zip(shape, piece, strict=True))


def chunks_of(edges: Edges) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(b - a for a, b in itertools.pairwise(axis)) for axis in edges)


def largest_piece(edges: Edges) -> tuple[int, ...]:
    return tuple(max(lengths, default=0) for lengths in chunks_of(edges))


def regions_of(edges: Edges) -> list[Region]:
    """Every piece, in C order."""
    return list(itertools.product(*([slice(a, b) for a, b in itertools.pairwise(axis)] for axis in edges)))


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in region)


def row_indices(region: Region, shape: tuple[int, ...]) -> np.ndarray:
    """The C-order positions, within `shape`, of a region's rows."""
    indices = np.arange(region[0].start, region[0].stop, dtype=np.int64)
    for span, length in zip(region[1:], shape[1:], strict=True):
        indices = (indices[:, None] * length + np.arange(span.start, span.stop)).reshape(-1)
    return indices


def overlaps(edges: Edges, region: Region) -> Iterator[tuple[tuple[int, ...], Region, Region]]:
    """For each piece that `region` touches: its position, and the common part within it and within `region`."""
    per_axis = []
    for axis, span in zip(edges, region, strict=True):
        parts = []
        for piece in range(bisect_right(axis, span.start) - 1, bisect_left(axis, span.stop)):
            low, high = max(axis[piece], span.start), min(axis[piece + 1], span.stop)
            if low < high:
                inside = slice(low - axis[piece], high - axis[piece])
                parts.append((piece, inside, slice(low - span.start, high - span.start)))
        per_axis.append(parts)
    for combination in itertools.product(*per_axis):
        position, within_piece, within_region = zip(*combination, strict=True)
        yield position, within_piece, within_region


def merge_pieces(edges: Edges, target: int) -> Edges:
    """Join whole pieces, last axis first, into blocks of at most `target` cells. Larger pieces stay."""
    merged = list(edges)
    for axis in reversed(range(len(edges))):
        others = math.prod(largest_piece(tuple(merged[:axis] + merged[axis + 1 :])))
        allowed, kept = target // max(others, 1), [0]
        for previous, edge in itertools.pairwise(edges[axis]):
            if edge - kept[-1] > allowed and kept[-1] < previous < edge:
                kept.append(previous)
        merged[axis] = (*kept, edges[axis][-1])
    return tuple(merged)


def split_pieces(edges: Edges, target: int) -> Edges:
    """Cut pieces evenly, first axis first, until none has more than `target` cells."""
    split = list(edges)
    for axis in range(len(edges)):
        others = math.prod(largest_piece(tuple(split[:axis] + split[axis + 1 :])))
        allowed, cuts = max(target // max(others, 1), 1), [0]
        for start, stop in itertools.pairwise(edges[axis]):
            parts = -(-(stop - start) // allowed)
            cuts += [start + (stop - start) * (part + 1) // parts for part in range(parts)]
        split[axis] = tuple(cuts)
    return tuple(split)
