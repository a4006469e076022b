"""Vectors that live in registers, for Numba.

Numba keeps even a short array in memory. A `Lanes` value is a run of numbers whose width, a multiple of 16, is
fixed at compile time; LLVM maps it onto whatever vector registers the processor has. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

CHUNK = 16
_FUSED = ("contract",)
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Callers leave out the first parameter, which is Numba's typing context."""
    return extending.intrinsic(prefer_literal=True)(definition)


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width, self.chunks = dtype, width, width // CHUNK
        super().__init__(f"Lanes({dtype}, {width})")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    # An array of chunks, because LLVM splits a vector into scalars when its width is not a power of two.
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        chunk = ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), CHUNK)
        super().__init__(manager, lanes, ir.ArrayType(chunk, lanes.chunks))


def _chunks(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> list[Any]:
    """The chunks of a vector, or of a scalar repeated across one."""
    if isinstance(given, Lanes):
        return cgutils.unpack_tuple(builder, value, lanes.chunks)
    empty = ir.Constant(context.get_value_type(lanes).element, ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, lanes.dtype), _I32(0))
    return [builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, CHUNK), None))] * lanes.chunks


def _addresses(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> list[Any]:
    """Pointers to the chunks that start at matrix[row, column], the first three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    index = [context.cast(builder, args[at], signature.args[at], types.intp) for at in (1, 2)]
    start = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, index)
    start = builder.bitcast(start, context.get_value_type(lanes).element.as_pointer())
    return [builder.gep(start, [_I32(chunk)]) for chunk in range(lanes.chunks)]


def _lanes_of(matrix: Any, width: Any) -> Lanes:
    if matrix.layout != "C" or not isinstance(width, types.IntegerLiteral):
        raise numba.TypingError("lanes need a C-ordered matrix and a constant width")
    return Lanes(matrix.dtype, width.literal_value)


@_intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any, width: Any) -> Any:
    lanes = _lanes_of(matrix, width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args, lanes)
        return cgutils.pack_array(builder, [builder.load(address, align=4) for address in addresses])

    return lanes(matrix, row, column, width), emit


@_intrinsic
def zeros(_: Any, matrix: Any, width: Any) -> Any:
    """Zeros of the matrix's number type."""
    lanes = _lanes_of(matrix, width)
    return lanes(matrix, width), lambda context, *_: context.get_constant_null(lanes)


@_intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    if matrix.layout != "C" or matrix.dtype != lanes.dtype:
        raise numba.TypingError("lanes are stored in a C-ordered matrix of their own number type")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = _addresses(context, builder, signature, args, lanes)
        for chunk, address in zip(cgutils.unpack_tuple(builder, args[3]), addresses, strict=True):
            builder.store(chunk, address, align=4)

    return types.none(matrix, row, column, lanes), emit


@_intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any, width: Any) -> Any:
    """Start fetching what `load` will read soon."""
    lanes = _lanes_of(matrix, width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for address in _addresses(context, builder, signature, args, lanes):
            builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)])

    return types.none(matrix, row, column, width), emit


@_intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args), strict=True)
        products = [builder.fmul(a, b, flags=_FUSED) for a, b in pairs]
        add = partial(builder.fadd, flags=_FUSED)
        # In pairs first: one long chain of sums would leave the processor waiting.
        total = reduce(add, [reduce(add, products[at : at + 2]) for at in range(0, len(products), 2)])
        for half in (8, 4, 2, 1):
            low, high = (ir.Constant(ir.VectorType(_I32, half), list(range(at, at + half))) for at in (0, half))
            total = builder.fadd(builder.shuffle_vector(total, total, low), builder.shuffle_vector(total, total, high))
        return builder.extract_element(total, _I32(0))

    return left.dtype(left, right), emit


@_intrinsic
def at_least(_: Any, lanes: Any, floor: Any) -> Any:
    """One bit for each of up to 64 lanes: whether it reaches `floor`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits, limit = _I64(0), _chunks(context, builder, args[1], floor, lanes)[0]
        for at, chunk in enumerate(cgutils.unpack_tuple(builder, args[0])):
            reached = builder.bitcast(builder.fcmp_ordered(">=", chunk, limit), ir.IntType(CHUNK))
            bits = builder.or_(bits, builder.shl(builder.zext(reached, _I64), _I64(at * CHUNK)))
        return bits

    return types.int64(lanes, floor), emit


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.cttz(args[0], cgutils.true_bit)


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    """Make an arithmetic operator work lane by lane, on two vectors or on a vector and a scalar."""

    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            sides = [_chunks(context, builder, *side, lanes) for side in zip(args, signature.args, strict=True)]
            combine = getattr(builder, instruction)
            return cgutils.pack_array(builder, [combine(a, b, flags=_FUSED) for a, b in zip(*sides, strict=True)])

        return lanes(left, right), emit

    def choose(left, right):  # noqa: ANN001, ANN202  (Numba compares this signature with the lambda's)
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)
        return None

    for symbol in operators:
        extending.overload(symbol)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
