"""A block's densities under a Gaussian mixture, and its moments for each component, in float64.

Rows are worked a transposed tile at a time, so that every inner loop runs across rows. Differences are taken
before any product, and each tile's moments are about its own mean, so no offset costs precision.
"""

import math
from typing import NamedTuple

import numpy as np

from daskcluster.kernels.doubles import WIDTH, load, splat, store, total
from daskcluster.kernels.jit import inner, summing_inner

TILE = 128
_LINE = TILE + 8  # a power of two would put a tile's lines in the same few cache sets
# A smaller responsibility changes no float64 sum that it is added to, and is skipped.
_NEGLIGIBLE = 1e-20
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10


class Gaussians(NamedTuple):
    """Components laid out for the kernels. Make them with `lay_out`."""

    means: np.ndarray  # (k, d); under a shared factor, whitened about `origin`
    factors: np.ndarray  # (k, 1 or 0, d up to a multiple of 4, d) lower triangular: their own, a shared one, or none
    scales: np.ndarray  # (k, d) inverse deviations, unless each component has a factor
    origin: np.ndarray  # (d,)
    constants: np.ndarray  # (k,) the logarithm of the weighted density at the mean


class Scatter(NamedTuple):
    """Each component's weight, mean, and weighted sum of products about that mean."""

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d), zero where there is no weight
    products: np.ndarray  # (k or 1, d, d) lower triangles, of each or summed; or (k, 1, d) diagonals


class _Work(NamedTuple):
    points: np.ndarray  # (d, TILE)
    spare: np.ndarray  # (d + 3, TILE)
    centered: np.ndarray  # (d, TILE)
    joint: np.ndarray  # (k, TILE): log densities, and then densities relative to the highest
    highest: np.ndarray  # (TILE,)
    totals: np.ndarray  # (TILE,)
    shares: np.ndarray  # (TILE,)
    powers: np.ndarray  # (TILE,) float64, whose bits are `bits`
    bits: np.ndarray
    rows: np.ndarray  # (TILE,)
    step: np.ndarray  # (d,)
    waiting: np.ndarray  # (k, 2 * TILE) rows put aside for each component until they fill a tile
    waiting_shares: np.ndarray
    counts: np.ndarray  # (k,)


def lay_out(weights: np.ndarray, means: np.ndarray, roots: np.ndarray) -> Gaussians:
    """`roots` are the precisions' upper Cholesky factors `(k or 1, d, d)`, or inverse deviations `(k, d)`."""
    (k, d), origin = means.shape, means[np.argmax(weights)]
    factors, scales, diagonals = np.empty((0, d, d)), roots, roots
    if roots.ndim == 3:
        factors, scales, diagonals = roots.transpose(0, 2, 1), np.ones((k, d)), roots.diagonal(axis1=1, axis2=2)
        factors = np.concatenate([factors, np.zeros((len(roots), -d % 4, d))], axis=1)
        if len(roots) < k:
            means = (means - origin) @ roots[0]
    with np.errstate(divide="ignore"):
        constants = np.log(weights) + np.log(diagonals).sum(axis=1) - d / 2 * math.log(2 * math.pi)
    return Gaussians(*(np.array(part, np.float64, order="C") for part in (means, factors, scales, origin, constants)))


def work_bytes(gaussians: Gaussians) -> int:
    """What the kernels take, with a few partial results."""
    k, d = gaussians.means.shape
    return 8 * _LINE * (3 * d + 5 * k + 10) + 8 * (gaussians.factors.nbytes + gaussians.means.nbytes)


def _new_work(gaussians: Gaussians) -> _Work:
    k, d = gaussians.means.shape
    space = np.zeros((3 * d + k + 7) * _LINE + 8)
    lines = space[-space.ctypes.data % 64 // 8 :][: len(space) - 8].reshape(-1, _LINE)  # on cache lines
    tiles = np.split(lines[:-4], [d, 2 * d + 3, 3 * d + 3])
    per_row = [*lines[-4:], lines[-1].view(np.int64), np.zeros(TILE, np.int64)]
    queues = [np.zeros((k, 2 * TILE), np.int64), np.zeros((k, 2 * TILE)), np.zeros(k, np.int64)]
    return _Work._make([*tiles, *per_row, np.zeros(d), *queues])


@inner
def _gather(values: np.ndarray, rows: np.ndarray, points: np.ndarray) -> None:
    for slot in range(0, TILE, 4):
        a, b, c, e = values[rows[slot]], values[rows[slot + 1]], values[rows[slot + 2]], values[rows[slot + 3]]
        for feature in range(len(points)):
            four = points[feature, slot : slot + 4]
            four[0], four[1], four[2], four[3] = a[feature], b[feature], c[feature], e[feature]


@inner
def _whiten(points: np.ndarray, mean: np.ndarray, factor: np.ndarray, result: np.ndarray, squares: np.ndarray) -> None:
    """`factor @ (points - mean)` and its squared lengths, four lines at a time in registers."""
    zero = splat(0.0)
    for i in range(0, len(factor), 4):
        for slot in range(0, TILE, WIDTH):
            a = b = c = e = zero
            for j in range(min(i + 4, len(mean))):
                x = load(points[j], slot) - splat(mean[j])
                a, b = a + x * splat(factor[i, j]), b + x * splat(factor[i + 1, j])
                c, e = c + x * splat(factor[i + 2, j]), e + x * splat(factor[i + 3, j])
            store(squares, slot, (load(squares, slot) if i else zero) + (a * a + b * b) + (c * c + e * e))
            if len(result):
                store(result[i], slot, a)
                store(result[i + 1], slot, b)
                store(result[i + 2], slot, c)
                store(result[i + 3], slot, e)


@inner
def _scaled_squares(points: np.ndarray, mean: np.ndarray, scales: np.ndarray, squares: np.ndarray) -> None:
    for slot in range(0, TILE, 2 * WIDTH):
        a = b = splat(0.0)
        for j in range(len(mean)):
            shift, scale = splat(mean[j]), splat(scales[j])
            x, y = (load(points[j], slot) - shift) * scale, (load(points[j], slot + WIDTH) - shift) * scale
            a, b = a + x * x, b + y * y
        store(squares, slot, a)
        store(squares, slot + WIDTH, b)


@inner
def _score(gaussians: Gaussians, work: _Work) -> None:
    """Fill `work.joint` with the log densities of `work.points`."""
    means, factors, scales, origin, constants = gaussians
    points = work.points
    if 0 < len(factors) < len(means):
        _whiten(points, origin, factors[0], work.spare, work.totals)
        points = work.spare
    for component in range(len(means)):
        out, constant = work.joint[component], constants[component]
        if len(factors) == len(means):
            _whiten(points, means[component], factors[component], work.spare[:0], out)
        else:
            _scaled_squares(points, means[component], scales[component], out)
        for slot in range(TILE):  # a square that overflowed must not become NaN
            out[slot] = constant - (out[slot] if out[slot] < 1e300 else 1e300) / 2


@inner
def _exponentiate(work: _Work) -> None:
    """Turn `work.joint` into densities relative to `work.highest`, which sum to `work.totals`.

    The library's exponential is not vectorised. This one is `2**n * exp(r)` with `|r| <= log(2) / 2`.
    """
    highest, totals, powers, bits = work.highest, work.totals, work.powers, work.bits
    for slot in range(TILE):
        highest[slot], totals[slot] = -np.inf, 0.0
    for component in range(len(work.joint)):
        line = work.joint[component]
        for slot in range(TILE):
            highest[slot] = line[slot] if line[slot] > highest[slot] else highest[slot]
    for component in range(len(work.joint)):
        line = work.joint[component]
        for slot in range(TILE):
            x = line[slot] - highest[slot]
            x = x if x > -700.0 else -700.0
            n = np.floor(x * (1 / _LN2_HIGH) + 0.5)
            line[slot] = (x - n * _LN2_HIGH) - n * _LN2_LOW
            powers[slot] = n + (2.0**52 + 1023)  # leaves the biased exponent in the lowest bits
        for slot in range(TILE):
            bits[slot] <<= 52
        _finish_exponential(line, powers, totals)


@summing_inner
def _finish_exponential(line: np.ndarray, powers: np.ndarray, totals: np.ndarray) -> None:
    for slot in range(TILE):
        x, (a, b, c, e, f, g, h, i, j, k, m, n, o) = line[slot], _TAYLOR
        head = (((((a * x + b) * x + c) * x + e) * x + f) * x + g) * x + h
        line[slot] = ((((((head * x + i) * x + j) * x + k) * x + m) * x + n) * x + o) * powers[slot]
        totals[slot] += line[slot]


@inner
def _center(points: np.ndarray, work: _Work, diagonal: np.ndarray) -> float:
    """Put the mean under `work.shares` in `work.step`, and return their sum.

    The weighted squares about the mean are added to `diagonal`. If it is empty, the deviations go to `work.centered`.
    """
    shares, sums = work.shares, splat(0.0)
    for slot in range(0, TILE, WIDTH):
        sums = sums + load(shares, slot)
    weight, heavy = total(sums), 0
    while heavy < TILE - 1 and shares[heavy] * (2 * TILE) < weight:
        heavy += 1
    for feature in range(len(work.step)):  # about one of the rows, so that equal values average exactly
        line, anchor, sums = points[feature], points[feature, heavy], splat(0.0)
        for slot in range(0, TILE, WIDTH):
            sums = sums + load(shares, slot) * (load(line, slot) - splat(anchor))
        work.step[feature] = anchor + total(sums) / weight
    for feature in range(len(work.step)):
        line, mean, sums = points[feature], splat(work.step[feature]), splat(0.0)
        for slot in range(0, TILE, WIDTH):
            deviations = load(line, slot) - mean
            if len(diagonal):
                sums = sums + load(shares, slot) * deviations * deviations
            else:
                store(work.centered[feature], slot, deviations)
        if len(diagonal):
            diagonal[feature] += total(sums)
    return weight


@inner
def _add_products(work: _Work, products: np.ndarray) -> None:
    """Add the weighted products of `work.centered` to a lower triangle, a 2 x 2 square at a time."""
    centered, last, first, second = work.centered, len(products) - 1, work.spare[0], work.spare[1]
    for i in range(0, len(products), 2):
        for slot in range(0, TILE, WIDTH):
            store(first, slot, load(centered[i], slot) * load(work.shares, slot))
            store(second, slot, load(centered[min(i + 1, last)], slot) * load(work.shares, slot))
        for j in range(0, i + 1, 2):
            a = b = c = e = splat(0.0)
            for slot in range(0, TILE, WIDTH):
                p, q = load(first, slot), load(second, slot)
                x, y = load(centered[j], slot), load(centered[min(j + 1, last)], slot)
                a, b, c, e = a + p * x, b + p * y, c + q * x, e + q * y
            products[i, j] += total(a)
            if j < i:
                products[i, j + 1] += total(b)
            if i < last:
                products[i + 1, j] += total(c)
                products[i + 1, j + 1] += total(e)


@inner
def _absorb(points: np.ndarray, component: int, scatter: Scatter, work: _Work) -> None:
    """Merge a tile, weighted by `work.shares`, into a component (Chan, Golub and LeVeque)."""
    products, mean = scatter.products[component % len(scatter.products)], scatter.means[component]
    weight, step = _center(points, work, products[0] if len(products) == 1 else mean[:0]), work.step
    if len(products) > 1:
        _add_products(work, products)
    before = scatter.weights[component]
    scatter.weights[component] += weight
    share = weight / (before + weight)
    for i in range(len(step)):
        step[i] -= mean[i]
        mean[i] += step[i] * share
        pull = step[i] * (before * share)
        if len(products) == 1:
            products[0, i] += pull * step[i]
        else:
            for j in range(i + 1):
                products[i, j] += pull * step[j]


@inner
def _absorb_waiting(values: np.ndarray, component: int, scatter: Scatter, work: _Work) -> None:
    """Take the last tile of the rows that wait for a component."""
    count = work.counts[component]
    first = max(count - TILE, 0)
    for slot in range(TILE):
        work.rows[slot] = work.waiting[component, min(first + slot, count - 1)]
        work.shares[slot] = work.waiting_shares[component, first + slot] if first + slot < count else 0.0
    work.counts[component] = first
    _gather(values, work.rows, work.spare)
    _absorb(work.spare, component, scatter, work)


@inner
def _share_out(component: int, start: int, work: _Work) -> bool:
    """Fill `work.shares`. If few rows have any, put those aside; otherwise say that the whole tile is wanted."""
    line, shares, scales, count = work.joint[component], work.shares, work.totals, 0
    for slot in range(TILE):
        shares[slot] = line[slot] * scales[slot] if line[slot] > _NEGLIGIBLE else 0.0
        count += shares[slot] > 0
    if count > TILE // 3:
        return True
    place, rows, kept = np.uint64(work.counts[component]), work.waiting[component], work.waiting_shares[component]
    for slot in range(TILE if count else 0):
        rows[place], kept[place] = start + slot, shares[slot]
        place += np.uint64(shares[slot] > 0)
    work.counts[component] = place
    return False


@inner
def _score_rows(values: np.ndarray, start: int, gaussians: Gaussians, work: _Work) -> int:
    """Score the tile of rows from `start`, padded with the last row, and count them."""
    for slot in range(TILE):
        work.rows[slot] = min(start + slot, len(values) - 1)
    _gather(values, work.rows, work.points)
    _score(gaussians, work)
    return min(TILE, len(values) - start)


@inner
def _expect(values: np.ndarray, weights: np.ndarray, gaussians: Gaussians, scatter: Scatter, work: _Work) -> float:
    likelihood = 0.0
    for start in range(0, len(values), TILE):
        count = _score_rows(values, start, gaussians, work)
        _exponentiate(work)
        for slot in range(TILE):
            weight, whole = weights[start + slot] if slot < count else 0.0, work.totals[slot]
            likelihood += weight * (work.highest[slot] + (np.log(whole) if whole > 1 else 0.0))
            work.totals[slot] = weight / whole
        for component in range(len(work.joint)):
            if _share_out(component, start, work):
                _absorb(work.points, component, scatter, work)
            elif work.counts[component] >= TILE:
                _absorb_waiting(values, component, scatter, work)
    for component in range(len(work.joint)):
        if work.counts[component]:
            _absorb_waiting(values, component, scatter, work)
    return likelihood


def expectation(values: np.ndarray, weights: np.ndarray, gaussians: Gaussians) -> tuple[float, Scatter]:
    """The rows' weighted log-likelihood, and their moments under each component's responsibilities."""
    (k, d), matrices = gaussians.means.shape, len(gaussians.factors)
    scatter = Scatter(np.zeros(k), np.zeros((k, d)), np.zeros((matrices, d, d) if matrices else (k, 1, d)))
    return _expect(values, weights, gaussians, scatter, _new_work(gaussians)), scatter


def merge_scatter(a: Scatter, b: Scatter) -> Scatter:
    weights, step = a.weights + b.weights, b.means - a.means
    share = (b.weights / np.where(weights > 0, weights, 1))[:, None]
    pull = step * (share * a.weights[:, None])
    if a.products.shape[1] == 1 and len(a.products) == len(step):
        between = (pull * step)[:, None]
    else:
        between = pull.T @ step if len(a.products) == 1 else pull[:, :, None] * step[:, None]
    return Scatter(weights, a.means + step * share, a.products + b.products + between)


@inner
def _describe(
    values: np.ndarray, gaussians: Gaussians, work: _Work, labels: np.ndarray, logs: np.ndarray, chances: np.ndarray
) -> None:
    """Fill `labels` and their `logs`; or if `labels` is empty, the mixture's `logs` and any columns of `chances`."""
    for start in range(0, len(values), TILE):
        count = _score_rows(values, start, gaussians, work)
        if len(labels):
            _best(work.joint, work.highest, work.rows)
            for slot in range(count):
                labels[start + slot], logs[start + slot] = work.rows[slot], work.highest[slot]
            continue
        _exponentiate(work)
        for slot in range(count):
            logs[start + slot] = work.highest[slot] + np.log(work.totals[slot])
            for component in range(chances.shape[1]):
                density = work.joint[component, slot]
                chances[start + slot, component] = density / work.totals[slot] if density > 1e-300 else 0.0


@inner
def _best(joint: np.ndarray, highest: np.ndarray, best: np.ndarray) -> None:
    for slot in range(TILE):
        highest[slot], best[slot] = -np.inf, 0
    for component in range(len(joint)):
        line = joint[component]
        for slot in range(TILE):
            higher = line[slot] > highest[slot]
            best[slot], highest[slot] = component if higher else best[slot], line[slot] if higher else highest[slot]


def likeliest(values: np.ndarray, gaussians: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """The int32 index of each row's most probable component, and the logarithm of its weighted density there."""
    labels, logs = np.empty(len(values), np.int32), np.empty(len(values))
    _describe(values, gaussians, _new_work(gaussians), labels, logs, np.empty((0, 0)))
    return labels, logs


def posterior(values: np.ndarray, gaussians: Gaussians, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log-likelihood, and its probabilities of coming from the first `width` components."""
    logs, chances = np.empty(len(values)), np.empty((len(values), width))
    _describe(values, gaussians, _new_work(gaussians), np.empty(0, np.int32), logs, chances)
    return logs, chances
