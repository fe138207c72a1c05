"""Rows brought to the client: by index, by rank, or by reproducible draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskcluster.engine.blocks import Block
from daskcluster.engine.memory import local_budget
from daskcluster.engine.rows import Rows
from daskcluster.kernels.draws import Draws
from daskcluster.kernels.moments import Moments, merge_moments, moments_of
from daskcluster.kernels.values import frozen


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Some rows, as blocks have them. A drawn row's weight also stands for the rows that were not drawn."""

    values: np.ndarray
    weights: np.ndarray
    indices: np.ndarray
    extras: dict[str, np.ndarray]

    def __getitem__(self, which: Any) -> "Sample":
        extras = {name: extra[which] for name, extra in self.extras.items()}
        listed = isinstance(which, np.ndarray) and which.dtype.kind == "i"  # `take` is several times faster
        values = self.values.take(which, axis=0) if listed else self.values[which]
        return Sample(frozen(values), frozen(self.weights[which]), self.indices[which], extras)

    def __len__(self) -> int:
        return len(self.indices)

    def reweighted(self, weights: np.ndarray) -> "Sample":
        return replace(self, weights=frozen(weights))

    def rows(self) -> Rows:
        return Rows.of(self.values, self.weights)


def pick(block: Block, which: Any) -> Sample:
    """Some of a block's rows, by positions, a mask or a slice."""
    return Sample(block.values, block.weights, block.indices, block.extras)[which]


def pick_by_chance(block: Block, chances: Any, draws: Draws) -> Sample:
    """Each row of positive weight with its own chance, and weighted by the inverse of it (Poisson sampling)."""
    whole = Sample(block.values, block.weights, block.indices, block.extras)
    drawn, chances = draws.below(whole.indices, chances), np.broadcast_to(chances, len(block))
    drawn = drawn[whole.weights[drawn] > 0]
    part = whole[drawn]
    return part.reweighted(part.weights / np.minimum(chances[drawn], 1))


def join(parts: Sequence[Sample]) -> Sample:
    """One sample in row order, whatever the blocks were."""
    whole = parts[0] if len(parts) == 1 else _concatenate(parts)
    ordered = np.all(whole.indices[:-1] <= whole.indices[1:])
    return whole[slice(None) if ordered else np.argsort(whole.indices, kind="stable")]


def _concatenate(parts: Sequence[Sample]) -> Sample:
    return Sample(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.indices for part in parts]),
        {name: np.concatenate([part.extras[name] for part in parts]) for name in parts[0].extras},
    )


def require_room(rows: Rows, size: int, advice: str = "") -> None:
    """Refuse to bring `size` rows to the client if they, and one copy, cannot fit there."""
    size = min(size, rows.n_rows)
    budget = local_budget() if rows.scheduler.client else rows.budget
    budget.require(2 * size * (rows.row_bytes + 16), f"holding {size:,} rows", advice)


def all_rows(rows: Rows, advice: str = "") -> Sample:
    """Every row that takes part, those of zero weight too."""
    require_room(rows, rows.n_rows, advice)
    return join(rows.collect("gather", pick, slice(None)))


def rows_at(rows: Rows, indices: np.ndarray) -> Sample:
    """The rows with these indices, in row order, and once each."""
    return join(rows.collect("take-rows", _pick_indices, np.unique(indices)))


def _pick_indices(block: Block, indices: np.ndarray) -> Sample:
    return pick(block, np.isin(block.indices, indices))


def sample(rows: Rows, size: int, draws: Draws) -> Sample:
    """About `size` rows of positive weight (at least half as many), or all of them if there are no more.

    Half the draws go by weight and half evenly, so that neither heavy nor light rows are missed. It takes one
    pass, or two if there are weights or most rows are skipped.
    """
    require_room(rows, size)

    def draw(even: float, by_weight: float) -> Sample:
        return join(rows.collect("sample", _draw, even, by_weight, draws))

    if rows.n_rows <= size:
        return draw(1.0, 0.0)
    if not rows.weighted:
        drawn = draw(size / rows.n_rows, 0.0)
        return drawn if 2 * rows.tally.count >= rows.n_rows else draw(size / rows.tally.count, 0.0)
    count = rows.reduce("count-rows", _count_weighted, int.__add__)
    return draw(1.0, 0.0) if count <= size else draw(size / 2 / count, size / 2 / rows.tally.weight)


def _count_weighted(block: Block) -> int:
    return int(np.count_nonzero(block.weights))


def _draw(block: Block, even: float, by_weight: float, draws: Draws) -> Sample:
    if even >= 1 and block.given_weights is None:
        return pick(block, slice(None))
    return pick_by_chance(block, even + by_weight * block.weights if by_weight else even, draws)


def even_sample(rows: Rows, size: int, draws: Draws) -> Sample:
    """About `size` rows or all of them, each as likely as any other whatever its weight."""
    drawn = join(rows.collect("sample", _draw_evenly, size / rows.n_rows, draws))
    if size < rows.n_rows and 4 * rows.tally.count < 3 * rows.n_rows:
        return join(rows.collect("sample", _draw_evenly, size / rows.tally.count, draws))
    return drawn


def _draw_evenly(block: Block, chance: float, draws: Draws) -> Sample:
    return pick(block, draws.below(block.indices, chance))


def top_rows(
    rows: Rows, name: str, count: int, score: Callable[..., np.ndarray], *args: Any, memory: int = 0
) -> tuple[Sample, np.ndarray]:
    """The `count` rows with the highest `score(block, *args)`, best first, and their scores.

    Ties go to the lower index.
    """
    return rows.reduce(name, _top_of_block, partial(_merge_top, count), count, score, args, memory=memory)


def _top_of_block(block: Block, count: int, score: Callable, args: tuple) -> tuple[Sample, np.ndarray]:
    scores = score(block, *args)
    floor = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    contenders = np.flatnonzero(scores >= floor)
    best = contenders[np.argsort(-scores[contenders], kind="stable")[:count]]
    return pick(block, best), scores[best]


def _merge_top(count: int, a: tuple[Sample, np.ndarray], b: tuple[Sample, np.ndarray]) -> tuple[Sample, np.ndarray]:
    both, scores = _concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])
    best = np.lexsort((both.indices, -scores))[:count]
    return both[best], scores[best]


def moments(rows: Rows) -> Moments:
    """Each feature's weighted mean and variance, in one pass."""
    return rows.reduce("moments", _block_moments, merge_moments)


def _block_moments(block: Block) -> Moments:
    return moments_of(block.values, block.weights)
