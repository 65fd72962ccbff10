"""A Numba type for four 32-bit floats. Arithmetic operators take it and, on one side, a number."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamsel._numba.compilation import compile_inline

type Vector = Any

LANE_COUNT = 4
_FLOATS, _INTEGERS = (ir.VectorType(item, LANE_COUNT) for item in (ir.FloatType(), ir.IntType(32)))
_MANTISSA_BITS, _SQRT_HALF_BITS = 23, 0x3F3504F3


class _VectorType(numba.types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("float32x4")
register_model(_VectorType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _FLOATS))


def broadcast_value(builder: Any, value: Any, vector_type: Any) -> Any:
    vector = vector_type(ir.Undefined)
    for lane in range(vector_type.count):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def get_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, lane_count: int
) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    vector_type = ir.VectorType(context.get_value_type(array_type.dtype), lane_count)
    return builder.bitcast(element, vector_type.as_pointer())


def _define_operation(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (
            value
            if type_ == _VECTOR
            else broadcast_value(
                builder, context.cast(builder, value, type_, numba.float32), _FLOATS
            )
            for value, type_ in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, left, right)

    type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
    for other in (_VectorType, numba.types.Number):
        lower_builtin(function, _VectorType, other)(generate_code)
    lower_builtin(function, numba.types.Number, _VectorType)(generate_code)


def clip_below(vector: Vector, minimum: float) -> Vector:
    """Return the maximum of each lane and ``minimum``. Only kernels can call it."""
    raise NotImplementedError


_define_operation(operator.add, ir.IRBuilder.fadd)
_define_operation(operator.sub, ir.IRBuilder.fsub)
_define_operation(operator.mul, ir.IRBuilder.fmul)
_define_operation(operator.truediv, ir.IRBuilder.fdiv)
_define_operation(clip_below, lambda ops, a, b: ops.select(ops.fcmp_ordered(">", a, b), a, b))


def _load_vector(_typing: Any, array: Any, _index: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = get_vector_pointer(
            context, builder, array, arguments[0], arguments[1], LANE_COUNT
        )
        return builder.fptrunc(builder.load(pointer, align=4), _FLOATS)

    return _VECTOR(array, numba.int64), generate_code


def _store_vector(_typing: Any, array: Any, _index: Any, _vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = get_vector_pointer(
            context, builder, array, arguments[0], arguments[1], LANE_COUNT
        )
        builder.store(arguments[2], pointer, align=4)

    return numba.void(array, numba.int64, _VECTOR), generate_code


def _fill_vector(_typing: Any, _value: Any) -> Any:
    return _VECTOR(numba.float32), lambda _c, ops, _s, values: broadcast_value(
        ops, values[0], _FLOATS
    )


def _get_lane(_typing: Any, _vector: Any, _lane: Any) -> Any:
    return numba.float32(_VECTOR, numba.int32), lambda _c, ops, _s, values: ops.extract_element(
        *values
    )


def _split_exponent(_typing: Any, _vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, shift = builder.bitcast(arguments[0], _INTEGERS), _INTEGERS(_MANTISSA_BITS)
        exponents = builder.ashr(builder.sub(bits, _INTEGERS(_SQRT_HALF_BITS)), shift)
        mantissas = builder.bitcast(builder.sub(bits, builder.shl(exponents, shift)), _FLOATS)
        results = mantissas, builder.sitofp(exponents, _FLOATS)
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.UniTuple(_VECTOR, 2)(_VECTOR), generate_code


#: Four items of an array of floats, from a flat index on.
load_vector: Callable[[Any, int], Vector] = intrinsic(_load_vector)
store_vector: Callable[[Any, int, Vector], None] = intrinsic(_store_vector)
fill_vector: Callable[[float], Vector] = intrinsic(_fill_vector)
get_lane: Callable[[Vector, int], float] = intrinsic(_get_lane)
# Like frexp, with mantissas from the square root of 1/2 to that of 2.
_frexp: Callable[[Vector], tuple[Vector, Vector]] = intrinsic(_split_exponent)


@compile_inline
def sum_lanes(vector: Vector) -> float:
    return (get_lane(vector, 0) + get_lane(vector, 1)) + (get_lane(vector, 2) + get_lane(vector, 3))


@compile_inline
def compute_logs(vector: Vector) -> Vector:
    """Return the natural logarithms of positive lanes, by the series of artanh. That of 1 is 0."""
    mantissas, exponents = _frexp(vector)
    ratios = (mantissas - 1) / (mantissas + 1)
    squares = ratios * ratios
    series = 2 + squares * (2 / 3 + squares * (2 / 5 + squares * (2 / 7)))
    return ratios * series + exponents * math.log(2)
