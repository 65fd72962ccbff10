"""LLVM instructions that Numba does not expose. Only kernels can call them."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from streamsel._numba.arrays import Array

#: Up to this size, a hash table and its entries stay in the cache, so `prefetch` has no benefit.
CACHED_SLOTS = 1 << 17

_BYTE, _WORD, _WIDE = ir.IntType(8), ir.IntType(64), ir.IntType(128)
_BLOCK = ir.VectorType(_BYTE, 64)
_INT = numba.int64


def _get_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, pointee_type: Any
) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(start, [arguments[1]]), pointee_type.as_pointer())


def _load_word(_typing: Any, data: Any, _position: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments, _WORD), align=1)

    return _INT(data, _INT), generate_code


def _store_word(_typing: Any, data: Any, _position: Any, _word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments, _WORD), 1)

    return numba.void(data, _INT, _INT), generate_code


def _match_byte_range(_typing: Any, data: Any, _position: Any, low: Any, high: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_get_pointer(context, builder, signature, arguments, _BLOCK), align=1)
        above = builder.icmp_unsigned(">=", block, _BLOCK([low.literal_value] * 64))
        below = builder.icmp_unsigned("<=", block, _BLOCK([high.literal_value] * 64))
        return builder.bitcast(builder.and_(above, below), _WORD)

    return _INT(data, _INT, low, high), generate_code


def _match_byte(_typing: Any, data: Any, _position: Any, _value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_get_pointer(context, builder, signature, arguments, _BLOCK), align=1)
        first = builder.insert_element(_BLOCK(None), builder.trunc(arguments[2], _BYTE), _WORD(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))
        return builder.bitcast(builder.icmp_unsigned("==", block, repeated), _WORD)

    return _INT(data, _INT, _INT), generate_code


def _prefetch_element(_typing: Any, data: Any, _index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, int32 = _get_pointer(context, builder, signature, arguments, _BYTE), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, int32(0), int32(3), int32(1)])  # Read, keep, data.

    return numba.void(data, _INT), generate_code


def _mix_hash(_typing: Any, _value: Any, _seed: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        keyed = builder.zext(builder.xor(*arguments), _WIDE)
        product = builder.mul(keyed, _WIDE(0x9E3779B97F4A7C15))
        high = builder.trunc(builder.lshr(product, _WIDE(64)), _WORD)
        return builder.xor(high, builder.trunc(product, _WORD))

    return _INT(_INT, _INT), generate_code


def _define_bit_count(instruction: str, *flags: Any) -> Any:
    def count_bits(_typing: Any, _bits: Any) -> Any:
        return _INT(_INT), lambda _c, builder, _s, bits: getattr(builder, instruction)(
            *bits, *flags
        )

    return intrinsic(count_bits)


#: The eight bytes of an array from a position on, as one integer.
load_word: Callable[[Array, int], int] = intrinsic(_load_word)
store_word: Callable[[Array, int, int], None] = intrinsic(_store_word)
#: One bit for each of the 64 bytes from a position on: whether it is in a constant range.
match_byte_range: Callable[[Array, int, int, int], int] = intrinsic(prefer_literal=True)(
    _match_byte_range
)
#: The same for whether it equals a variable.
match_byte: Callable[[Array, int, int], int] = intrinsic(_match_byte)
#: Prefetch an array element into the cache. The index may be out of bounds.
prefetch: Callable[[Array, int], None] = intrinsic(_prefetch_element)
#: A hash of two integers: a 128-bit product, folded.
mix_hash: Callable[[int, int], int] = intrinsic(_mix_hash)
count_ones: Callable[[int], int] = _define_bit_count("ctpop")
count_trailing_zeros: Callable[[int], int] = _define_bit_count("cttz", ir.IntType(1)(0))
count_leading_zeros: Callable[[int], int] = _define_bit_count("ctlz", ir.IntType(1)(0))
