"""The norms between a few rows and a panel of others, from direct float64 differences held in registers.

A panel is `WIDTH` rows, transposed, so that each lane of a vector follows one pair. The lanes never mix, and each
adds its features in order: a pair's value is the same wherever it falls in a tile.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskcluster.kernels.llvm import call, repeat
from daskcluster.kernels.simd import LANES

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, JACCARD, KL = range(6)
ROOTED = 6
"""The Euclidean norm with its root taken, which the processor overlaps with the next pairs' sums."""
WHOLE_POWER = 7
"""Minkowski's norm for a whole `p`, by multiplication."""

WIDTH = LANES // 2
"""Rows in a panel: two registers of float64."""
HEIGHT = 4
"""Rows measured against a panel at a time."""

_DOUBLES, _BITS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
_ONE_BITS, _ROOT_HALF_BITS = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
# Adding this to a small number rounds it to a whole one, and leaves that in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2.0**52, 0x4338000000000000


class _Code:
    """Writes vector instructions. A Python number stands for itself in every lane."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __getattr__(self, instruction: str) -> Callable[..., Any]:
        return lambda *operands: getattr(self.builder, instruction)(*map(self.lanes, operands))

    def lanes(self, value: Any) -> Any:
        if isinstance(value, int | float):
            return ir.Constant(_BITS if isinstance(value, int) else _DOUBLES, [value] * WIDTH)
        return value

    def repeat(self, scalar: Any) -> Any:
        return repeat(self.builder, scalar, WIDTH)

    def apply(self, name: str, *operands: Any) -> Any:
        return call(self.builder, name, *map(self.lanes, operands))

    def where(self, a: Any, relation: str, b: Any, then: Any, otherwise: Any) -> Any:
        return self.select(self.builder.fcmp_ordered(relation, self.lanes(a), self.lanes(b)), then, otherwise)

    def maximum(self, a: Any, b: Any) -> Any:
        return self.where(a, ">", b, a, b)

    def gap(self, x: Any, y: Any) -> Any:
        return self.apply("fabs", self.fsub(x, y))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        return reduce(lambda total, coefficient: self.apply("fmuladd", total, x, coefficient), coefficients[::-1])

    def power(self, x: Any, p: Any) -> Any:
        """`2 ** (p * log2(x))` for `x >= 0`, with each series cut where its terms fall below float64's precision."""
        bits = self.add(self.bitcast(x, _BITS), _ONE_BITS - _ROOT_HALF_BITS)
        exponent = self.fsub(self.bitcast(self.add(self.lshr(bits, 52), _ROUNDER_BITS), _DOUBLES), _ROUNDER + 1023)
        mantissa = self.bitcast(self.add(self.and_(bits, 2**52 - 1), _ROOT_HALF_BITS), _DOUBLES)
        ratio = self.fdiv(self.fsub(mantissa, 1.0), self.fadd(mantissa, 1.0))
        series = self.polynomial(self.fmul(ratio, ratio), [2 / math.log(2) / odd for odd in range(1, 20, 2)])
        log = self.fmul(p, self.apply("fmuladd", ratio, series, exponent))
        rounded = self.fadd(log, _ROUNDER)
        rest = self.fsub(log, self.fsub(rounded, _ROUNDER))
        series = self.polynomial(rest, [math.log(2) ** n / math.factorial(n) for n in range(13)])
        scale = self.bitcast(self.shl(self.add(self.bitcast(rounded, _BITS), 1023), 52), _DOUBLES)
        result = self.where(log, "<", 1023.0, self.fmul(series, scale), math.inf)
        return self.where(log, ">", -1022.0, result, 0.0)

    def whole_powers(self, bases: list, p: Any) -> list:
        builder = self.builder
        products = [cgutils.alloca_once_value(builder, base) for base in bases]
        with cgutils.for_range(builder, builder.sub(builder.fptosi(p, cgutils.intp_t), cgutils.intp_t(1))):
            for product, base in zip(products, bases, strict=True):
                builder.store(builder.fmul(builder.load(product), base), product)
        return [builder.load(product) for product in products]


def _step(code: _Code, norm: int, p: Any, totals: list, xs: list, y: Any) -> list:
    """The totals after one more feature. Jaccard's come in two halves: the differences, then the unions."""
    if norm in (EUCLIDEAN, ROOTED):
        differences = [code.fsub(x, y) for x in xs]
        return [code.apply("fmuladd", term, term, total) for term, total in zip(differences, totals, strict=True)]
    terms = [code.gap(x, y) for x in xs]
    if norm == KL:  # one side holds logarithms, and zero times infinity counts as nothing
        terms = [code.where(term, "==", term, term, 0.0) for term in (code.fmul(x, y) for x in xs)]
    elif norm == MINKOWSKI:
        terms = [code.power(term, code.repeat(p)) for term in terms]
    elif norm == WHOLE_POWER:
        terms = code.whole_powers(terms, p)
    elif norm == JACCARD:
        terms += [code.maximum(x, y) for x in xs]
    return list(map(code.maximum if norm == CHEBYSHEV else code.fadd, terms, totals))


def _finish(code: _Code, norm: int, totals: list) -> list:
    if norm == JACCARD:
        return [code.fdiv(totals[row], code.maximum(totals[HEIGHT + row], 1.0)) for row in range(HEIGHT)]
    return [code.apply("sqrt", total) for total in totals] if norm == ROOTED else totals


def _measure(builder: Any, norm: int, p: Any, d: Any, rows: list, panel: Any, results: list) -> None:
    code = _Code(builder)
    slots = [cgutils.alloca_once_value(builder, code.lanes(0.0)) for _ in range(HEIGHT * (1 + (norm == JACCARD)))]
    with cgutils.for_range(builder, d) as loop:
        xs = [code.repeat(builder.load(builder.gep(row, [loop.index]))) for row in rows]
        y = builder.load(builder.gep(panel, [loop.index]), align=8, typ=_DOUBLES)
        totals = _step(code, norm, p, [builder.load(slot) for slot in slots], xs, y)
        for slot, total in zip(slots, totals, strict=True):
            builder.store(total, slot)
    for result, total in zip(results, _finish(code, norm, [builder.load(slot) for slot in slots]), strict=True):
        builder.store(total, result, align=8)


@intrinsic
def measure(_: Any, norm: Any, p: Any, rows: Any, row: Any, panels: Any, panel: Any, tile: Any, place: Any) -> Any:
    """Fill `tile[row:][:HEIGHT, place:][:, :WIDTH]` from `rows[row:][:HEIGHT]` and `panels[panel]`, unchecked.

    The arrays are C-ordered float64, and `panels` has the shape `(count, d, WIDTH)`.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(argument: int, *index: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            return cgutils.get_item_pointer(context, builder, signature.args[argument], array, index)

        norm, p, rows, row, _, panel, _, place = args
        zero, vectors = cgutils.intp_t(0), _DOUBLES.as_pointer()
        d = builder.extract_value(context.make_array(signature.args[2])(context, builder, rows).shape, 1)
        numbers = [builder.add(row, cgutils.intp_t(step)) for step in range(HEIGHT)]
        starts = [address(2, number, zero) for number in numbers]
        results = [builder.bitcast(address(6, number, place), vectors) for number in numbers]
        lanes = builder.bitcast(address(4, panel, zero, zero), vectors)
        end = builder.append_basic_block("measured")
        switch = builder.switch(norm, end)
        for case in range(WHOLE_POWER + 1):
            builder.position_at_end(block := builder.append_basic_block("norm"))
            switch.add_case(cgutils.intp_t(case), block)
            _measure(builder, case, p, d, starts, lanes, results)
            builder.branch(end)
        builder.position_at_end(end)

    return types.void(types.intp, types.float64, rows, types.intp, panels, types.intp, tile, types.intp), build
