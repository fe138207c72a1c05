"""A float64 vector for kernels, as wide as the one in `simd`. `+`, `-` and `*` work lane by lane.

A vector is `WIDTH` neighbouring elements of a line, a contiguous 1-D float64 array. Offsets are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from daskcluster.kernels.norms import WIDTH

_LANES, _INDEX = ir.VectorType(ir.DoubleType(), WIDTH), ir.IntType(32)


class _Doubles(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float64x{WIDTH}")


@register_model(_Doubles)
class _DoublesModel(models.PrimitiveModel):
    def __init__(self, dmm: Any, fe_type: Any) -> None:
        super().__init__(dmm, fe_type, _LANES)


doubles = _Doubles()


def _at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    line = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(line.data, [args[1]]), _LANES.as_pointer())


@intrinsic
def load(_: Any, line: Any, offset: Any) -> Any:
    return doubles(line, types.intp), lambda c, builder, *rest: builder.load(
        _at(c, builder, *rest), align=8, typ=_LANES
    )


@intrinsic
def store(_: Any, line: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _at(context, builder, signature, args), align=8)

    return types.void(line, types.intp, doubles), build


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_LANES, ir.Undefined), args[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INDEX, WIDTH), None))

    return doubles(types.float64), build


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, in any order."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _LANES])
        add = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.fadd.v{WIDTH}f64")
        return builder.call(add, [ir.DoubleType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(doubles), build


def _overload(symbol: Any, instruction: str) -> None:
    """A product and the sum that takes it may be fused."""

    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        return doubles(a, b), lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=("contract",))

    overload(symbol)(lambda a, b: (lambda a, b: lanewise(a, b)) if a == b == doubles else None)


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _overload(_symbol, _instruction)
