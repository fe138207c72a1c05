"""A float32 vector type for kernels, in portable LLVM terms.

The compiler maps one vector to two AVX2 or AVX-512 registers, or four on Arm. Offsets count the elements of a
C-contiguous array of any shape, and are not checked. `+`, `-` and `*` work lane by lane.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from daskcluster.kernels.llvm import Vector, as_bits, call, define_access, define_arithmetic, repeat, shuffle

# Numba keys its cache on the same features, so cached kernels agree with this value.
LANES = 32 if "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES) else 16

vector = Vector(32, LANES)
define_arithmetic(vector)
load, store, splat = define_access(vector)


def _gather(context: Any, builder: Any, signature: Any, args: Any, width: int) -> tuple[list, Callable]:
    """`width` elements of each lane's row, and a function that brings a column of them into the frame."""
    values, rows, frame = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1, 4))
    start, first = args[2], args[3]
    element = context.get_data_type(signature.args[0].dtype)
    piece, row_length = ir.VectorType(element, width), builder.extract_value(values.shape, 1)
    pieces = []
    for lane in range(LANES):
        row = builder.load(builder.gep(rows.data, [builder.add(start, start.type(lane))]))
        place = builder.gep(values.data, [builder.add(builder.mul(row, row_length), first)])
        pieces.append(builder.load(builder.bitcast(place, piece.as_pointer()), align=4, typ=piece))

    def finish(lanes: Any, place: int) -> Any:
        entry = builder.mul(builder.add(first, first.type(place)), first.type(3))
        origin, scale, rest = (
            repeat(builder, builder.load(builder.gep(frame.data, [builder.add(entry, first.type(part))])), LANES)
            for part in range(3)
        )
        shifted = builder.fsub(lanes, origin)
        if element == ir.FloatType():
            return call(builder, "fmuladd", shifted, scale, rest)
        return builder.fptrunc(builder.fmul(shifted, scale), vector.lanes)

    return pieces, finish


def _concatenate(builder: Any, pieces: list) -> Any:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return pieces[0]


@intrinsic
def column(_: Any, values: Any, rows: Any, start: Any, feature: Any, frame: Any) -> Any:
    """`(values[rows[start:][:LANES], feature] - origin) * scale + rest`, worked in the type of `values`.

    `frame[feature]` has those three, in that type too. In float64 the rest is zero, and is not read.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces, finish = _gather(context, builder, signature, args, 1)
        return finish(_concatenate(builder, pieces), 0)

    return vector(values, rows, types.intp, types.intp, frame), build


@intrinsic
def four_columns(_: Any, values: Any, rows: Any, start: Any, feature: Any, frame: Any) -> Any:
    """`column` for `feature` and the next three, by transposing 4 x 4 squares in registers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces, finish = _gather(context, builder, signature, args, 4)

        def weave(a: Any, b: Any, *pattern: int) -> Any:
            places = (square + at % 4 + at // 4 * LANES for square in range(0, LANES, 4) for at in pattern)
            return shuffle(builder, a, b, places)

        a, b, c, d = (_concatenate(builder, pieces[row::4]) for row in range(4))
        pairs = [(weave(a, b, *half), weave(c, d, *half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [weave(*pair, *half) for pair in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, signature.return_type, [finish(c, i) for i, c in enumerate(columns)])

    return types.UniTuple(vector, 4)(values, rows, types.intp, types.intp, frame), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing four vectors' worth of elements into the cache. It is harmless past the array's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, size = context.make_array(array)(context, builder, args[0]).data, array.dtype.bitwidth // 8
        first, number = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [first.type, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 4 * LANES * size, 64):
            builder.call(hint, [builder.gep(first, [number(line)]), number(0), number(2), number(1)])

    return types.void(array, types.intp), build


@intrinsic
def splat_bits(_: Any, scalar: Any) -> Any:
    """An int32's bits in every lane, for `where_less` to carry."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(repeat(builder, args[0], LANES), vector.lanes)

    return vector(types.int32), build


def _lanewise(build: Callable[..., Any], *operands: Any) -> Any:
    return vector(*operands), lambda context, builder, signature, args: build(builder, *args)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can."""
    return _lanewise(lambda builder, *args: call(builder, "fmuladd", *args), a, b, c)


@intrinsic
def root(_: Any, a: Any) -> Any:
    """The square root."""
    return _lanewise(lambda builder, a: call(builder, "sqrt", a), a)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `a < b`, and `otherwise` elsewhere, NaN included. It makes minima and maxima too."""

    def build(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(build, a, b, then, otherwise)


@intrinsic
def lanes_not_above(_: Any, a: Any, b: Any) -> Any:
    """A bit for each lane where `a > b` is false, NaN included."""
    return types.int64(vector, vector), lambda _, builder, __, args: as_bits(
        builder, builder.fcmp_unordered("<=", *args)
    )
