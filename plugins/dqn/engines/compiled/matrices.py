"""A matrix product that skips the zeros of its left operand.

Many outputs of a trained ReLU layer are zero, and so are their gradients. Skipping them beats a dense BLAS
product, and the result does not depend on a thread count. A matrix is a flat array and the steps to its next row
and column, so its transpose is the same array with the steps exchanged.
"""

import numpy as np

from ...jit import compile_subroutine
from .layout import Workspace
from .simd import BLOCK, NARROW, combine_marked_rows, copy_block_row, find_nonzero_bits, multiply_narrow, transpose_8x8

type Matrix = tuple[np.ndarray, int, int]  # one of the steps is 1


@compile_subroutine
def _mark_nonzeros(matrix: Matrix, rows: int, columns: int, masks: np.ndarray) -> None:
    """Set bit c % BLOCK of masks[c // BLOCK * rows + r] where the entry (r, c) is not zero."""
    values, row_step, column_step = matrix
    if column_step == 1:
        for block in range((columns + BLOCK - 1) // BLOCK):
            count = columns - block * BLOCK
            valid_bits = -1 if count >= BLOCK else (1 << count) - 1
            for row in range(rows):
                masks[block * rows + row] = find_nonzero_bits(values, row * row_step + block * BLOCK) & valid_bits
    else:
        for column in range(columns):
            entries, bitmasks = values[column * column_step :], masks[column // BLOCK * rows :]
            bit, retained = 1 << (column % BLOCK), -1 if column % BLOCK else 0
            for row in range(rows):
                bitmasks[row] = (bitmasks[row] & retained) | (bit if entries[row] != 0 else 0)


@compile_subroutine
def _pack(matrix: Matrix, block_offset: int, rows: int, columns: int, block: np.ndarray) -> None:
    """Copy up to BLOCK x BLOCK entries into contiguous rows, which fit the L1 cache whatever the matrix's steps."""
    values, row_step, column_step = matrix
    if column_step == 1:
        for row in range(rows):
            copy_block_row(values, block_offset + row * row_step, block, row * BLOCK)
    else:
        for column in range(0, columns, 8):
            for row in range(0, rows, 8):
                offset = block_offset + column * column_step + row
                transpose_8x8((values, offset, column_step), (block, row * BLOCK + column, BLOCK))


@compile_subroutine
def multiply(
    left: Matrix, right: Matrix, bias: np.ndarray, out: Matrix, shape: tuple[int, int, int], workspace: Workspace
) -> None:
    """out = left @ right + bias, where `shape` is (rows, depth, columns) and out's rows are contiguous."""
    rows, depth, columns = shape
    (factors, row_step, depth_step), (results, out_step, _) = left, out
    if columns > NARROW:
        _mark_nonzeros(left, rows, depth, workspace.masks)
    for column in range(0, columns, BLOCK):
        width = min(columns - column, BLOCK)
        # Every row of `left` meets one block of `right` while that block is in the L1 cache.
        for first in range(0, depth, BLOCK):
            height, block_offset = min(depth - first, BLOCK), first * right[1] + column * right[2]
            block = (right[0], block_offset, right[1])
            if right[2] != 1 or right[1] % (2 * BLOCK) == 0:  # such rows would compete for a few cache sets
                _pack(right, block_offset, height, width, workspace.block)
                block = (workspace.block, 0, BLOCK)
            start, start_step = (bias, 0) if first == 0 else (results, out_step)
            bitmasks = workspace.masks[first // BLOCK * rows :]
            for row in range(0, rows, 1 if width > NARROW else NARROW):
                part = (factors, row * row_step + first * depth_step, depth_step, row_step)
                source = (start, row * start_step + column, start_step)
                target = (results, row * out_step + column, out_step, width)
                if width > NARROW:
                    combine_marked_rows(bitmasks[row], part, block, source, target)
                else:
                    multiply_narrow((rows - row, height), part, block, source, target)
