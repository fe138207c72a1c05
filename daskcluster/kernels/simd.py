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


@intrinsic
def load_shifted(_: Any, array: Any, offset: Any, origin: Any, scale: Any) -> Any:
    """`(array[offset:] - origin) * scale`, worked in float64 and rounded once."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, lanes = _address(context, builder, signature.args[0], *args[:2])
        values = builder.load(address, align=4, typ=lanes)
        if signature.args[0].dtype == types.float32:
            values = builder.fpext(values, ir.VectorType(ir.DoubleType(), LANES))
        shifted = builder.fsub(values, _repeat(builder, args[2]))
        return builder.fptrunc(builder.fmul(shifted, _repeat(builder, args[3])), _FLOATS)

    return vector(array, types.intp, types.float64, types.float64), build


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
