"""The vector instructions that numba's optimizer does not find alone, as portable LLVM IR.

Each takes flat float32 arrays and element offsets, and checks no bounds: `layout.py` allocates the padding they need.
"""

import functools

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils

from ...jit import define_intrinsic

BLOCK = 64  # the bits of a mask, and the floats that eight AVX2 registers hold
NARROW = 8

_FLOAT, _I1, _I32, _I64 = ir.FloatType(), ir.IntType(1), ir.IntType(32), ir.IntType(64)
type Operand = list[Value]  # an array's address, an offset, and steps


def _get_vector_address(builder: IRBuilder, data: Value, offset: Value, lanes: int) -> Value:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(_FLOAT, lanes).as_pointer())


def _load(builder: IRBuilder, data: Value, offset: Value, lanes: int) -> Value:
    return builder.load(_get_vector_address(builder, data, offset, lanes), align=4)


def _shuffle(builder: IRBuilder, first: Value, second: Value, order: list[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _broadcast(builder: IRBuilder, value: Value, lanes: int) -> Value:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _I32(0)), empty, [0] * lanes)


def _store(builder: IRBuilder, vector: Value, data: Value, offset: Value) -> None:
    builder.store(vector, _get_vector_address(builder, data, offset, vector.type.count), align=4)


@define_intrinsic(types.int64)
def find_nonzero_bits(builder: IRBuilder, values: Value, offset: Value) -> Value:
    """Bit i is set where values[offset + i] is not zero, for i below BLOCK."""
    vector = _load(builder, values, offset, BLOCK)
    return builder.bitcast(builder.fcmp_unordered("!=", vector, ir.Constant(vector.type, None)), _I64)


@define_intrinsic(types.void)
def copy_block_row(builder: IRBuilder, source: Value, source_offset: Value, out: Value, out_offset: Value) -> None:
    _store(builder, _load(builder, source, source_offset, BLOCK), out, out_offset)


def _compute_offset(builder: IRBuilder, operand: Operand, *indices: Value) -> Value:
    """Return the operand's offset plus the dot product of `indices` and its steps."""
    return functools.reduce(builder.add, map(builder.mul, indices, operand[2:], strict=False), operand[1])


def _add_product(builder: IRBuilder, total: Value, factors: Value, offset: Value, vector: Value) -> None:
    factor = _broadcast(builder, builder.load(builder.gep(factors, [offset])), vector.type.count)
    product = builder.fmul(factor, vector, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _store_lanes(builder: IRBuilder, vector: Value, data: Value, offset: Value, count: Value) -> None:
    lanes = vector.type.count
    address = _get_vector_address(builder, data, offset, lanes)
    with builder.if_else(builder.icmp_signed(">=", count, _I64(lanes))) as (full, partial):
        with full:
            builder.store(vector, address, align=4)
        with partial:
            lane = ir.Constant(ir.VectorType(_I32, lanes), list(range(lanes)))
            is_selected = builder.icmp_signed("<", lane, _broadcast(builder, builder.trunc(count, _I32), lanes))
            builder.store(builder.select(is_selected, vector, builder.load(address, align=4)), address, align=4)


@define_intrinsic(types.void)
def combine_marked_rows(
    builder: IRBuilder, bits: Value, left: Operand, right: Operand, start: Operand, out: Operand
) -> None:
    """Compute one row of out = start + left @ right, BLOCK columns wide, from the entries of `left` whose bit is set.

    `left` has the steps to its next column and row, and the others the step to their next row. `out` also has the
    number of columns to write. The sum stays in registers throughout.
    """
    total = cgutils.alloca_once_value(builder, _load(builder, start[0], start[1], BLOCK))
    remaining = cgutils.alloca_once_value(builder, bits)
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)

    builder.position_at_end(test)
    bits = builder.load(remaining)
    builder.cbranch(builder.icmp_unsigned("!=", bits, _I64(0)), body, end)

    builder.position_at_end(body)
    index = builder.cttz(bits, _I1(1))
    vector = _load(builder, right[0], _compute_offset(builder, right, index), BLOCK)
    _add_product(builder, total, left[0], _compute_offset(builder, left, index), vector)
    builder.store(builder.and_(bits, builder.sub(bits, _I64(1))), remaining)
    builder.branch(test)

    builder.position_at_end(end)
    _store_lanes(builder, builder.load(total), out[0], out[1], out[3])


@define_intrinsic(types.void)
def multiply_narrow(
    builder: IRBuilder, shape: Operand, left: Operand, right: Operand, start: Operand, out: Operand
) -> None:
    """Compute NARROW rows and columns of the same product, densely. `shape` is (remaining rows, depth).

    One narrow row is a chain of dependent additions, so several rows at once hide their latency.
    """
    # Rows past the end repeat the first.
    rows = [builder.select(builder.icmp_signed("<", _I64(i), shape[0]), _I64(i), _I64(0)) for i in range(NARROW)]
    starts = [_load(builder, start[0], _compute_offset(builder, start, row), NARROW) for row in rows]
    totals = [cgutils.alloca_once_value(builder, initial) for initial in starts]
    with cgutils.for_range(builder, shape[1]) as loop:
        vector = _load(builder, right[0], _compute_offset(builder, right, loop.index), NARROW)
        for row, total in zip(rows, totals, strict=True):
            _add_product(builder, total, left[0], _compute_offset(builder, left, loop.index, row), vector)
    for row, total in zip(rows, totals, strict=True):
        _store_lanes(builder, builder.load(total), out[0], _compute_offset(builder, out, row), out[3])


# Three rounds that exchange single floats, pairs and halves between rows. Each shuffle is one AVX instruction.
_TRANSPOSE_ROUNDS = (
    (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)
_TRANSPOSED_ORDER = (0, 2, 1, 3, 4, 6, 5, 7)


@define_intrinsic(types.void)
def transpose_8x8(builder: IRBuilder, source: Operand, out: Operand) -> None:
    rows = [_load(builder, source[0], _compute_offset(builder, source, _I64(i)), 8) for i in range(8)]
    for distance, low, high in _TRANSPOSE_ROUNDS:
        for i in (i for i in range(8) if not i & distance):
            pair = rows[i], rows[i + distance]
            rows[i], rows[i + distance] = _shuffle(builder, *pair, low), _shuffle(builder, *pair, high)
    for row, position in zip(rows, _TRANSPOSED_ORDER, strict=True):
        _store(builder, row, out[0], _compute_offset(builder, out, _I64(position)))


@define_intrinsic(types.float32)
def compute_power_of_two(builder: IRBuilder, exponent: Value) -> Value:
    """Return 2 ** exponent as a float32, for an integral float `exponent` in [-126, 127]."""
    biased = builder.add(builder.fptosi(exponent, _I32), _I32(127))
    return builder.bitcast(builder.shl(biased, _I32(23)), _FLOAT)
