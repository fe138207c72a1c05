"""A float32 vector type for kernels, in portable LLVM terms.

The compiler maps one vector to two AVX2 or AVX-512 registers, or four on Arm. Offsets count the elements of a
C-contiguous array of any shape, and are not checked. `+`, `-` and `*` work lane by lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

# Numba keys its cache on the same features, so cached kernels agree with this value.
LANES = 32 if "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES) else 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


vector = _Vector()


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    lanes = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [offset]), lanes.as_pointer()), lanes


def _repeat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, scalar, _INDEX(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INDEX, LANES), None))


def _call(builder: Any, name: str, *operands: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Read a vector from a float32 array, or the bits of one from an int32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, lanes = _address(context, builder, signature.args[0], *args)
        return builder.bitcast(builder.load(address, align=4, typ=lanes), _FLOATS)

    return vector(array, types.intp), build


def _gather(context: Any, builder: Any, signature: Any, args: Any, width: int) -> tuple[list, Callable]:
    """`width` elements of each lane's row, and a function that shifts, scales and rounds a column of them."""
    values, rows, origin = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1, 4))
    start, first, scale = args[2], args[3], args[5]
    element = context.get_data_type(signature.args[0].dtype)
    piece, row_length = ir.VectorType(element, width), builder.extract_value(values.shape, 1)
    pieces = []
    for lane in range(LANES):
        row = builder.load(builder.gep(rows.data, [builder.add(start, start.type(lane))]))
        address = builder.gep(values.data, [builder.add(builder.mul(row, row_length), first)])
        pieces.append(builder.load(builder.bitcast(address, piece.as_pointer()), align=4, typ=piece))

    def finish(lanes: Any, place: int) -> Any:
        if element == ir.FloatType():
            lanes = builder.fpext(lanes, ir.VectorType(ir.DoubleType(), LANES))
        shift = builder.load(builder.gep(origin.data, [builder.add(first, first.type(place))]))
        shifted = builder.fsub(lanes, _repeat(builder, shift))
        return builder.fptrunc(builder.fmul(shifted, _repeat(builder, scale)), _FLOATS)

    return pieces, finish


def _shuffle(builder: Any, a: Any, b: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(places)), places))


def _concatenate(builder: Any, pieces: list) -> Any:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return pieces[0]


@intrinsic
def column(_: Any, values: Any, rows: Any, start: Any, feature: Any, origin: Any, scale: Any) -> Any:
    """`(values[rows[start:][:LANES], feature] - origin[feature]) * scale`, worked in float64 and rounded once."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces, finish = _gather(context, builder, signature, args, 1)
        return finish(_concatenate(builder, pieces), 0)

    return vector(values, rows, types.intp, types.intp, origin, types.float64), build


@intrinsic
def four_columns(_: Any, values: Any, rows: Any, start: Any, feature: Any, origin: Any, scale: Any) -> Any:
    """`column` for `feature` and the next three, by transposing 4 x 4 squares in registers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces, finish = _gather(context, builder, signature, args, 4)

        def weave(a: Any, b: Any, *pattern: int) -> Any:
            places = (square + at % 4 + at // 4 * LANES for square in range(0, LANES, 4) for at in pattern)
            return _shuffle(builder, a, b, places)

        a, b, c, d = (_concatenate(builder, pieces[row::4]) for row in range(4))
        pairs = [(weave(a, b, *half), weave(c, d, *half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [weave(*pair, *half) for pair in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, signature.return_type, [finish(c, i) for i, c in enumerate(columns)])

    return types.UniTuple(vector, 4)(values, rows, types.intp, types.intp, origin, types.float64), build


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector to a float32 array, or its bits to an int32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, lanes = _address(context, builder, signature.args[0], *args[:2])
        builder.store(builder.bitcast(args[2], lanes), address, align=4)

    return types.void(array, types.intp, vector), build


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """A number in every lane."""
    return vector(types.float32), lambda context, builder, signature, args: _repeat(builder, args[0])


@intrinsic
def splat_bits(_: Any, scalar: Any) -> Any:
    """An int32's bits in every lane, for `where_less` to carry."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_repeat(builder, args[0]), _FLOATS)

    return vector(types.int32), build


def _lanewise(build: Callable[..., Any], *operands: Any) -> Any:
    return vector(*operands), lambda context, builder, signature, args: build(builder, *args)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can."""
    return _lanewise(lambda builder, *args: _call(builder, "fmuladd", *args), a, b, c)


@intrinsic
def root(_: Any, a: Any) -> Any:
    """The square root."""
    return _lanewise(lambda builder, a: _call(builder, "sqrt", a), a)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `a < b`, and `otherwise` elsewhere, NaN included. It makes minima and maxima too."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(build, a, b, then, otherwise)


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b), a, b)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
