"""A float64 vector for kernels, as wide as the one in `simd`. `+`, `-` and `*` work lane by lane.

A vector is `WIDTH` neighbouring elements of a line, a contiguous 1-D float64 array. Offsets are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskcluster.kernels.llvm import Vector, define_access, define_arithmetic
from daskcluster.kernels.norms import WIDTH

doubles = Vector(64, WIDTH)
define_arithmetic(doubles, ("contract",))  # a product and the sum that takes it may be fused
load, store, splat = define_access(doubles)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, in any order."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), doubles.lanes])
        add = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.fadd.v{WIDTH}f64")
        return builder.call(add, [ir.DoubleType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(doubles), build
