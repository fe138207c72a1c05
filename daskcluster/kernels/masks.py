"""Euclidean tests on `WIDTH` rows at once, as bit masks, in portable LLVM terms.

The rows come from `columns_of`. Each lane adds its terms as `boxes.row_gap` does, so the answers are the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskcluster.kernels.llvm import as_bits, repeat

WIDTH = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_ZERO = ir.Constant(_DOUBLES, None)


def columns_of(points: np.ndarray) -> np.ndarray:
    """The transpose, with room for a test that starts at the last row."""
    columns = np.empty((points.shape[1], len(points) + WIDTH))
    columns[:, : len(points)], columns[:, len(points) :] = points.T, 0
    return columns


def _mask(context: Any, builder: Any, signature: Any, args: Any, difference: Callable) -> Any:
    """`difference(lanes, *corners)` gives one feature's. The arguments end with the corners' arrays and their row."""
    (_, start, radius), row = args[:3], args[-1]
    columns, *corners = (
        context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, *range(3, len(args) - 1))
    )
    d, length = (builder.extract_value(columns.shape, axis) for axis in (0, 1))
    total = cgutils.alloca_once_value(builder, _ZERO)
    with cgutils.for_range(builder, d) as loop:
        address = builder.gep(columns.data, [builder.add(builder.mul(loop.index, length), start)])
        lanes = builder.load(builder.bitcast(address, _DOUBLES.as_pointer()), align=8, typ=_DOUBLES)
        place = builder.add(builder.mul(row, d), loop.index)
        apart = difference(
            lanes, *(repeat(builder, builder.load(builder.gep(c.data, [place])), WIDTH) for c in corners)
        )
        builder.store(builder.fadd(builder.load(total), builder.fmul(apart, apart)), total)
    within = builder.fcmp_ordered("<=", builder.load(total), repeat(builder, radius, WIDTH))
    return as_bits(builder, within)


@intrinsic
def near_row(_: Any, columns: Any, start: Any, radius: Any, points: Any, row: Any) -> Any:
    """Bit `i` says whether the row `start + i` is within the squared `radius` of `points[row]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _mask(context, builder, signature, args, builder.fsub)

    return types.int64(columns, types.intp, types.float64, points, types.intp), build


@intrinsic
def near_box(_: Any, columns: Any, start: Any, radius: Any, low: Any, high: Any, box: Any) -> Any:
    """The same, of a box."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def outside(lanes: Any, least: Any, most: Any) -> Any:
            raised = builder.select(builder.fcmp_ordered(">", lanes, least), lanes, least)
            return builder.fsub(lanes, builder.select(builder.fcmp_ordered("<", raised, most), raised, most))

        return _mask(context, builder, signature, args, outside)

    return types.int64(columns, types.intp, types.float64, low, high, types.intp), build


@intrinsic
def bit_count(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Its position, in a mask that is not zero."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.true_bit)
