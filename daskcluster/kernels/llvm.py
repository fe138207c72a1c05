"""The LLVM phrases that every vector intrinsic is written in. All are portable across processors."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_INDEX = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of a value that stays in vector registers."""

    def __init__(self, bits: int, count: int) -> None:
        self.lanes = ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), count)
        self.bits = bits
        super().__init__(name=f"float{bits}x{count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.lanes)


def shuffle(builder: Any, a: Any, b: Any, places: Any) -> Any:
    """The lanes at `places` among those of `a` and then `b`."""
    places = list(places)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(places)), places))


def repeat(builder: Any, scalar: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, _INDEX(0)), blank, [0] * count)


def call(builder: Any, name: str, *operands: Any) -> Any:
    """One of LLVM's own lane-by-lane functions, such as `sqrt`."""
    lanes = operands[0].type
    full_name = f"llvm.{name}.v{lanes.count}{lanes.element.intrinsic_name}"
    signature = ir.FunctionType(lanes, [lanes] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), operands)


def as_bits(builder: Any, comparison: Any) -> Any:
    """An int64 with a bit for each lane."""
    return builder.zext(builder.bitcast(comparison, ir.IntType(comparison.type.count)), ir.IntType(64))


def define_access(kind: Vector) -> tuple[Any, Any, Any]:
    """`load(array, offset)`, `store(array, offset, vector)` and `splat(number)`, which puts it in every lane.

    An array is contiguous, and an offset counts elements, unchecked. An array of integers holds the lanes' bits.
    """
    element, align = types.Float(f"float{kind.bits}"), kind.bits // 8

    def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.bitcast(builder.gep(data, [args[1]]), kind.lanes.as_pointer())

    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(address(context, builder, signature, args), align=align, typ=kind.lanes)

        return kind(array, types.intp), build

    @intrinsic
    def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder.store(args[2], address(context, builder, signature, args), align=align)

        return types.void(array, types.intp, kind), build

    @intrinsic
    def splat(_: Any, number: Any) -> Any:
        return kind(element), lambda _, builder, __, args: repeat(builder, args[0], kind.lanes.count)

    return load, store, splat


def define_arithmetic(kind: Vector, flags: tuple[str, ...] = ()) -> None:
    """Make `+`, `-` and `*` work lane by lane."""

    def define(symbol: Any, instruction: str) -> None:
        @intrinsic
        def apply(_: Any, a: Any, b: Any) -> Any:
            return kind(a, b), lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=flags)

        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == kind else None)

    for symbol, instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
        define(symbol, instruction)
