"""Passes that look through all the rows for better medoids than a sample has."""

import operator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskcluster.centroid.pam import Swapper, by_lot, embedded, look_up, measure_by, prospects, strip_bytes, strips
from daskcluster.engine.blocks import Block
from daskcluster.engine.rows import Rows
from daskcluster.engine.samples import Sample, join, pick, pick_by_chance, require_room
from daskcluster.kernels.distances import Distance
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.labels import members_of, ranks_within
from daskcluster.kernels.medoids import Service
from daskcluster.kernels.nearest import tile_bytes
from daskcluster.kernels.values import as_rows

_JURY, _FEW = 512, 32
# Past this many distances in a pass, only rows that pass a cheap test go before the whole jury.
_HEARINGS = 2**25
_LEAST_SHARE = 1 / 32
_FAVORITES = 8
_WORTHWHILE = 1e-5  # of a cluster's cost


class Jury(NamedTuple):
    """A cluster's sampled rows, which score would-be medoids. Only a row that passes either test is heard."""

    members: Sample
    """Embedded, and in random order."""
    near: float
    """The test of distance to the medoid, which suits few dimensions."""
    central: float
    """The test of cost over the first few members, which suits many."""


def shortlist(entries: Sample, count: int) -> Sample:
    """The `count` lowest `extras["score"]` of each `extras["group"]`: all the firsts, then the seconds, and so on."""
    order = np.lexsort((entries.indices, entries.extras["score"], entries.extras["group"]))
    groups = entries.extras["group"][order]
    ranks = ranks_within(groups)
    return entries[order[np.argsort(ranks, kind="stable")[: np.count_nonzero(ranks < count)]]]


def scored(drawn: Sample, scores: np.ndarray, groups: np.ndarray) -> Sample:
    return replace(drawn, extras={"score": scores, "group": groups})


def _merge_shortlists(count: int, a: Sample, b: Sample) -> Sample:
    return shortlist(join([a, b]), count)


def _costs(distance: Distance, points: np.ndarray, members: Sample) -> np.ndarray:
    """Each embedded point's weighted sum of distances to `members`, added in an order that no block changes."""
    costs = np.empty(len(points))
    for piece in strips(len(points), len(members)):
        np.einsum("ij,j->i", distance.between(points[piece], members.values), members.weights, out=costs[piece])
    return costs


def _juries(distance: Distance, swapper: Swapper, n_rows: int, rng: np.random.Generator) -> list[Jury]:
    juries, k = [], len(swapper.medoids)
    share = max(_HEARINGS / (n_rows * min(_JURY, len(swapper.served) / k)), _LEAST_SHARE)
    for own in members_of(swapper.service.labels, k):
        own = rng.permutation(own)[:_JURY]
        members, near, central = swapper.served[own], np.inf, np.inf
        if share < 1 and len(own) > _FEW:
            near = float(np.quantile(swapper.service.nearest[own], share))
            central = float(np.quantile(_costs(distance, members.values[_FEW:], members[:_FEW]), share))
        juries.append(Jury(members, near, central))
    return juries


class Survey(NamedTuple):
    """What `survey` asks of each block."""

    distance: Distance
    medoids: np.ndarray
    by_cluster: np.ndarray
    by_distance: float
    draws: Draws
    juries: list[Jury]
    places: int
    """On each cluster's shortlist."""


def survey(
    rows: Rows, distance: Distance, swapper: Swapper, size: int, count: int, draws: Draws, max_sweeps: int
) -> tuple[Sample, Swapper, Sample]:
    """One pass for a new sample of about `size` rows and each cluster's `count` most central; then swaps with those.

    Half the sample is drawn by distance, so it has the rare, remote rows that the first one missed, and the most
    costly of its rows are candidates too. Returns the sample, the medoids that serve it, and the candidates.
    """
    k, service, rng = len(swapper.medoids), swapper.service, draws.step("choices").generator()
    require_room(rows, 2 * size + k * count)
    weights = np.maximum(np.bincount(service.labels, service.weights, k), service.weights.mean())
    by_cluster = size / 2 / k / weights if rows.n_rows > size else np.full(k, 1e200)
    juries = _juries(distance, swapper, rows.n_rows, rng) if count else []
    medoids = distance.embed(swapper.medoids.values)
    asked = Survey(distance, medoids, by_cluster, size / 2 / max(swapper.cost, 1e-100), draws, juries, count)
    memory = tile_bytes(*medoids.shape) + strip_bytes(_JURY) + (2 * rows.block_rows + 4 * k * count) * rows.row_bytes
    parts, central = rows.reduce("survey", _survey_block, partial(_merge_surveys, count), asked, memory=memory)
    drawn = join(parts)
    swapper = Swapper(measure_by(distance), embedded(distance, drawn), swapper.medoids)
    remote = by_lot(drawn, drawn.weights * swapper.service.nearest, max(k, 64), rng)
    swapper.improve(remote, max_sweeps)
    candidates = join([replace(central, extras={}), remote])
    for _ in range(max_sweeps if count else 0):  # most candidates are hopeless, and ranking spares their sweeps
        changes, leavers = swapper.prospects(candidates)
        if changes.min(initial=0) >= -_WORTHWHILE / k * swapper.cost:
            break
        swapper.improve(shortlist(scored(candidates, changes, leavers), _FAVORITES), max_sweeps)
    return drawn, swapper, candidates


def _survey_block(block: Block, asked: Survey) -> tuple[list[Sample], Sample]:
    distance, points = asked.distance, as_rows(asked.distance.embed(block.values))
    labels, reach = distance.nearest(points, asked.medoids)
    chances = block.weights * (asked.by_cluster[labels] + asked.by_distance * reach)
    scores = np.full(len(block), np.inf)
    for jury, own in zip(asked.juries, members_of(labels, len(asked.medoids)) if asked.juries else (), strict=True):
        if jury.central < np.inf:
            rough = _costs(distance, points.take(own, axis=0), jury.members[:_FEW])
            own = own[(rough < jury.central) | (reach[own] < jury.near)]
        scores[own] = _costs(distance, points.take(own, axis=0), jury.members)
    heard = np.flatnonzero((scores < np.inf) & (block.weights > 0))
    central = shortlist(scored(pick(block, heard), scores[heard], labels[heard]), asked.places)
    return [pick_by_chance(block, chances, asked.draws)], central


def _merge_surveys(
    count: int, a: tuple[list[Sample], Sample], b: tuple[list[Sample], Sample]
) -> tuple[list[Sample], Sample]:
    return a[0] + b[0], _merge_shortlists(count, a[1], b[1])


def final_round(rows: Rows, distance: Distance, swapper: Swapper, candidates: Sample, count: int) -> Sample:
    """One pass, in which each medoid meets its `count` closest rivals on all of its rows. The cost cannot rise."""
    medoids, k = swapper.medoids, len(swapper.medoids)
    _, first = np.unique(candidates.indices, return_index=True)
    rivals = candidates[first[~np.isin(candidates.indices[first], medoids.indices)]]
    rivals = shortlist(scored(rivals, *swapper.prospects(rivals)), count)
    finalists = join([scored(medoids, np.zeros(k), np.arange(k)), rivals])
    heats = members_of(finalists.extras["group"], k)
    arguments = (distance, distance.embed(medoids.values), distance.embed(finalists.values), heats)
    memory = tile_bytes(*medoids.values.shape) + strip_bytes(count + 1) + rows.block_rows * rows.row_bytes
    costs = rows.reduce("finalists", _judge_block, operator.add, *arguments, memory=memory)
    # Rounding must not choose between equals.
    return finalists[np.array([heat[np.argmax(costs[heat] <= costs[heat].min() * (1 + 1e-12))] for heat in heats])]


def _judge_block(
    block: Block, distance: Distance, medoids: np.ndarray, finalists: np.ndarray, heats: list[np.ndarray]
) -> np.ndarray:
    points, costs = as_rows(distance.embed(block.values)), np.zeros(len(finalists))
    for heat, own in zip(heats, members_of(distance.nearest(points, medoids)[0], len(medoids)), strict=True):
        for piece in strips(len(own), len(heat)):
            some = own[piece]
            costs[heat] += distance.between(finalists[heat], points.take(some, axis=0)) @ block.weights[some]
    return costs


def improvers(rows: Rows, swapper: Swapper, count: int) -> Sample:
    """One pass over a matrix of distances, for the `count` rows that would best replace each medoid."""
    k = len(swapper.medoids)
    require_room(rows, k * count)
    memory = strip_bytes(len(swapper.served)) + 4 * min(k * count, rows.n_rows) * rows.row_bytes
    arguments = (swapper.served, swapper.service, k, count)
    return rows.reduce("try-swaps", _try_block, partial(_merge_shortlists, count), *arguments, memory=memory)


def _try_block(block: Block, served: Sample, service: Service, k: int, count: int) -> Sample:
    changes, leavers = prospects(block.values, look_up, served, service, k)
    able = np.flatnonzero((changes < 0) & (block.weights > 0))
    return shortlist(scored(pick(block, able), changes[able], leavers[able]), count)
