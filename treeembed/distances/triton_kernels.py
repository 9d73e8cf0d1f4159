"""A Triton kernel for Sinkhorn's iteration. Import it only if `can_use_triton` returns True."""

# mypy: disable-error-code="no-untyped-def"
import torch
import triton
import triton.language as tl
from torch import Tensor

# A row of costs stays in registers between its two uses.
MAX_COLUMNS = 8192
_ELEMENTS_PER_TILE = 4096
_ROWS_PER_PROGRAM = 64


def sweep_costs(
    costs: Tensor, problem_indices: Tensor, a: Tensor, b: Tensor, columns: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    """Run one log-domain iteration that reads each cost once and writes no kernel matrix.

    Args:
        costs: Contiguous float32 matrices, in units of the regularization.
        problem_indices: The matrices to process. The other tensors have one row for each.
        a: The row masses.
        b: The column masses.
        columns: The column potentials.
        floor: The minimum exponent relative to a row's maximum, which keeps masses positive.

    Returns:
        The row potentials, and the ratio of each column's mass to its target mass.
    """
    _, row_count, column_count = costs.shape
    problem_count = len(problem_indices)
    padded_column_count = triton.next_power_of_2(column_count)
    program_count = triton.cdiv(row_count, _ROWS_PER_PROGRAM)
    rows = columns.new_empty(problem_count, row_count)
    partial_masses = costs.new_empty(problem_count, program_count, column_count)
    _sweep_costs[(problem_count * program_count,)](
        costs,
        problem_indices,
        a.contiguous(),
        b.contiguous(),
        columns.contiguous(),
        rows,
        partial_masses,
        row_count,
        column_count,
        floor,
        PADDED_COLUMN_COUNT=padded_column_count,
        TILE_ROWS=min(max(1, _ELEMENTS_PER_TILE // padded_column_count), _ROWS_PER_PROGRAM),
        PROGRAM_ROWS=_ROWS_PER_PROGRAM,
        num_warps=4 if padded_column_count <= _ELEMENTS_PER_TILE // 2 else 8,
    )
    return rows, partial_masses.sum(1, dtype=torch.float64)


@triton.jit(do_not_specialize=["row_count"])
def _sweep_costs(
    costs,
    problem_indices,
    a,
    b,
    columns,
    rows,
    partial_masses,
    row_count,
    column_count,
    floor,
    PADDED_COLUMN_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    PROGRAM_ROWS: tl.constexpr,
):
    program = tl.program_id(0).to(tl.int64)
    program_count = tl.cdiv(row_count, PROGRAM_ROWS)
    problem = program // program_count
    costs += tl.load(problem_indices + problem) * row_count * column_count
    column_indices = tl.arange(0, PADDED_COLUMN_COUNT)
    is_column = column_indices < column_count
    column_offsets = problem * column_count + column_indices
    potentials = tl.load(columns + column_offsets, is_column, -1e30).to(tl.float32)[None, :]
    column_masses = tl.load(b + column_offsets, is_column, 0).to(tl.float32)[None, :]
    total = tl.zeros([TILE_ROWS, PADDED_COLUMN_COUNT], tl.float32)
    for first_row in range(0, PROGRAM_ROWS, TILE_ROWS):
        row_indices = program % program_count * PROGRAM_ROWS + first_row + tl.arange(0, TILE_ROWS)
        is_row = row_indices < row_count
        exponents = potentials - tl.load(
            costs + row_indices[:, None] * column_count + column_indices[None, :],
            is_row[:, None] & is_column[None, :],
            0,
        )
        maxima = tl.max(exponents, 1)
        kernel = tl.exp(tl.maximum(exponents - maxima[:, None], floor))
        sums = tl.sum(kernel * column_masses, 1)
        row_offsets = problem * row_count + row_indices
        total += kernel * (tl.load(a + row_offsets, is_row, 0).to(tl.float32) / sums)[:, None]
        tl.store(rows + row_offsets, -maxima.to(tl.float64) - tl.log(sums), is_row)
    tl.store(partial_masses + program * column_count + column_indices, tl.sum(total, 0), is_column)
