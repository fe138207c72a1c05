"""A float64 vector for kernels, as wide as the one in `simd`. `+`, `-` and `*` work lane by lane.

A vector is `WIDTH` neighbouring elements of a line, a contiguous 1-D float64 array. Offsets are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskcluster.kernels.llvm import Vector, address, define_arithmetic, repeat
from daskcluster.kernels.norms import WIDTH

doubles = Vector(64, WIDTH)
define_arithmetic(doubles, ("contract",))  # a product and the sum that takes it may be fused


@intrinsic
def load(_: Any, line: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, signature, args, doubles.lanes), align=8, typ=doubles.lanes)

    return doubles(line, types.intp), build


@intrinsic
def store(_: Any, line: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, signature, args, doubles.lanes), align=8)

    return types.void(line, types.intp, doubles), build


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A number in every lane."""
    return doubles(types.float64), lambda _, builder, __, args: repeat(builder, args[0], WIDTH)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, in any order."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), doubles.lanes])
        add = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.fadd.v{WIDTH}f64")
        return builder.call(add, [ir.DoubleType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(doubles), build
