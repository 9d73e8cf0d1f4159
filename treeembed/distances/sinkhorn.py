"""Entropic optimal transport, for a batch of problems or one whose costs exceed memory.

The row potentials follow in closed form from the column potentials, so only the latter are
iterated. The solver is Sinkhorn's algorithm with Anderson acceleration, which needs a tenth of the
iterations. Within this module, costs and potentials are in units of the regularization.

The arrays of one call are all NumPy arrays or all PyTorch tensors, and `xp` is their module.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from treeembed.common.array_backend import Array, convert_dtype, get_namespace
from treeembed.common.errors import TreeembedError

# The maximum L1 error of the column marginals. Results are corrected for it to first order.
TOLERANCE = 2e-3
MAX_ITERATIONS = 20_000
_ANDERSON_HISTORY_SIZE = 6
# A kernel matrix is computed for fixed potentials. While the potentials stay within
# `_MAX_POTENTIAL_DRIFT` of those, clamping to `_MIN_EXPONENT` is negligible and no product
# overflows.
_MAX_POTENTIAL_DRIFT = 18.0
_MIN_EXPONENT = -60.0
# A problem whose mean cost exceeds the mean of its row minima by more than this is warm-started
# from its solution at 4x the regularization.
_MAX_COLD_START_SPREAD = 20.0
_WARM_START_TOLERANCE = 0.02
# Above this mean cost, float32 is too imprecise and costs are converted to float64.
_MAX_FLOAT32_COST = 2000.0
_BLOCK_CELLS = {"cpu": 1 << 22, "cuda": 1 << 28}
_PILOT_POINT_COUNT = 2000


class TransportResult(NamedTuple):
    """The solutions of a batch of problems.

    Attributes:
        cost: The transport cost of each plan.
        objective: `cost` plus the regularization times the KL divergence of the plan from the
            independent coupling.
        row_potentials: The dual potentials of the rows.
        column_potentials: The dual potentials of the columns.
    """

    cost: Array
    objective: Array
    row_potentials: Array
    column_potentials: Array


class _ProblemBatch(Protocol):
    a: Array
    b: Array

    def run_iteration(self, column_potentials: Array) -> tuple[Array, Array]:
        """Return the row potentials, and the ratio of each column's mass to its target mass."""

    def retain_problems(self, mask: Array) -> None: ...


def compute_euclidean_costs(x: Array, y: Array) -> Array:
    """Return the distance between each row of `x` and each row of `y`, with any batch axes."""
    x_factor, y_factor = _factor_squared_distances(x, y)
    return _take_square_roots(x_factor @ y_factor.mT)


def _factor_squared_distances(x: Array, y: Array) -> tuple[Array, Array]:
    """Append two coordinates, so that one matrix product yields the squared distances."""
    xp = get_namespace(x)
    x_norms, y_norms = (xp.einsum("...i,...i->...", points, points)[..., None] for points in (x, y))
    return (
        xp.concat([-2 * x, x_norms, xp.ones_like(x_norms)], axis=-1),
        xp.concat([y, xp.ones_like(y_norms), y_norms], axis=-1),
    )


def _take_square_roots(squares: Array) -> Array:
    """Overwrite `squares`, in which rounding can make a zero slightly negative."""
    xp = get_namespace(squares)
    return xp.sqrt(xp.abs(squares, out=squares), out=squares)


def _compute_kernel(
    costs: Array, column_potentials: Array, out: Array | None = None
) -> tuple[Array, Array]:
    """Return `exp(column_potentials - costs)` divided by its row maxima, and the log maxima."""
    xp = get_namespace(costs)
    potentials = convert_dtype(column_potentials, costs.dtype)
    kernel = xp.subtract(potentials[..., None, :], costs, out=out)
    log_maxima = xp.amax(kernel, -1)
    kernel -= log_maxima[..., None]
    xp.clip(kernel, _MIN_EXPONENT, 0.0, out=kernel)
    return xp.exp(kernel, out=kernel), convert_dtype(log_maxima, xp.float64)


def _apply_kernel(kernel: Array, a: Array, scaled_b: Array) -> tuple[Array, Array]:
    sums = (convert_dtype(scaled_b, kernel.dtype)[:, None] @ kernel.mT)[:, 0]
    return sums, ((convert_dtype(a, kernel.dtype) / sums)[:, None] @ kernel)[:, 0]


class _DenseBatch:
    def __init__(self, costs: Array, a: Array, b: Array, column_potentials: Array) -> None:
        xp = get_namespace(costs)
        self.a = a
        self.b = b
        self._costs = costs
        self._kernel_potentials = xp.asarray(column_potentials, copy=True)
        self._problem_indices = xp.arange(len(costs), device=costs.device)
        self._kernel, self._log_maxima = _compute_kernel(costs, column_potentials)

    def run_iteration(self, column_potentials: Array) -> tuple[Array, Array]:
        xp = get_namespace(column_potentials)
        drift = column_potentials - self._kernel_potentials
        for index in xp.where(xp.amax(abs(drift), 1) > _MAX_POTENTIAL_DRIFT)[0].tolist():
            self._kernel[index], self._log_maxima[index] = _compute_kernel(
                self._costs[self._problem_indices[index]], column_potentials[index]
            )
            self._kernel_potentials[index] = column_potentials[index]
            drift[index] = 0
        scales = xp.exp(drift)
        sums, masses = _apply_kernel(self._kernel, self.a, self.b * scales)
        return -self._log_maxima - xp.log(sums), scales * masses

    def retain_problems(self, mask: Array) -> None:
        self.a, self.b = self.a[mask], self.b[mask]
        self._problem_indices = self._problem_indices[mask]
        self._kernel_potentials = self._kernel_potentials[mask]
        self._kernel = self._kernel[mask]
        self._log_maxima = self._log_maxima[mask]


class _FusedBatch:
    """Dense problems on a GPU, where recomputing the kernel is cheaper than reading it twice."""

    def __init__(self, costs: Array, a: Array, b: Array) -> None:
        self.a = a.contiguous()
        self.b = b.contiguous()
        self._costs = costs.contiguous()
        self._problem_indices = get_namespace(costs).arange(len(costs), device=costs.device)

    @staticmethod
    def is_supported(costs: Array) -> bool:
        if isinstance(costs, np.ndarray) or costs.dtype != get_namespace(costs).float32:
            return False
        from treeembed.common.devices import can_use_triton

        if not can_use_triton(costs.device):
            return False
        from treeembed.distances.triton_kernels import MAX_COLUMNS

        return costs.shape[2] <= MAX_COLUMNS

    def run_iteration(self, column_potentials: Array) -> tuple[Array, Array]:
        from treeembed.distances.triton_kernels import sweep_costs

        return sweep_costs(
            self._costs, self._problem_indices, self.a, self.b, column_potentials, _MIN_EXPONENT
        )

    def retain_problems(self, mask: Array) -> None:
        self.a, self.b = self.a[mask], self.b[mask]
        self._problem_indices = self._problem_indices[mask]


class _BlockedProblem:
    """One problem between point sets, whose costs are recomputed by block in each iteration."""

    def __init__(self, x: Array, y: Array, a: Array, b: Array) -> None:
        self._x, self._y = _factor_squared_distances(x, y)
        self.a, self.b = a, b
        device_type = "cpu" if str(x.device) == "cpu" else "cuda"
        block_size = max(1, _BLOCK_CELLS[device_type] // len(y))
        self.blocks = [slice(start, start + block_size) for start in range(0, len(x), block_size)]
        block_shape = min(block_size, len(x)), len(y)
        self._costs = get_namespace(x).empty(block_shape, dtype=x.dtype, device=x.device)

    def compute_costs(self, block: slice) -> Array:
        """Return the costs of the rows `block`, in a buffer that the next call overwrites."""
        rows = self._x[block]
        squares = get_namespace(rows).matmul(rows, self._y.T, out=self._costs[: len(rows)])
        return _take_square_roots(squares)[None]

    def run_iteration(self, column_potentials: Array) -> tuple[Array, Array]:
        xp = get_namespace(column_potentials)
        row_potentials, masses = xp.empty_like(self.a), xp.zeros_like(self.b)
        for block in self.blocks:
            costs = self.compute_costs(block)
            kernel, log_maxima = _compute_kernel(costs, column_potentials, out=costs)
            sums, block_masses = _apply_kernel(kernel, self.a[:, block], self.b)
            row_potentials[:, block] = -log_maxima - xp.log(sums)
            masses += block_masses
        return row_potentials, masses

    def retain_problems(self, mask: Array) -> None:
        """Do nothing: the batch contains a single problem."""


# An extrapolation may overflow. It is then rejected like any other that does not improve the dual.
@np.errstate(all="ignore")
def _iterate_until_converged(
    problems: _ProblemBatch, column_potentials: Array, tolerance: float
) -> list[Array]:
    """Return the row potentials, the column potentials and the columns' mass ratios.

    An extrapolation that decreases the dual objective is replaced by the plain Sinkhorn step, which
    never decreases it.
    """
    xp, device = get_namespace(column_potentials), column_potentials.device
    problem_count, column_count = column_potentials.shape
    solution = [xp.empty_like(masses) for masses in (problems.a, problems.b, problems.b)]
    problem_indices = xp.arange(problem_count, device=device)
    is_active = xp.ones(problem_count, dtype=xp.bool, device=device)
    # For each problem: the previous Sinkhorn iterate and its step, and the differences of both.
    previous = xp.zeros((problem_count, 2, column_count), dtype=xp.float64, device=device)
    changes = xp.zeros(
        (problem_count, 2, _ANDERSON_HISTORY_SIZE, column_count), dtype=xp.float64, device=device
    )
    best_dual = xp.full((problem_count,), -math.inf, dtype=xp.float64, device=device)
    ridge = xp.eye(_ANDERSON_HISTORY_SIZE, dtype=xp.float64, device=device)
    for iteration in range(MAX_ITERATIONS):
        row_potentials, masses = problems.run_iteration(column_potentials)
        is_converged = is_active & ((abs(masses - 1) * problems.b).sum(1) < tolerance)
        dual = (row_potentials * problems.a).sum(1) + (column_potentials * problems.b).sum(1)
        step = -xp.log(masses)
        current = xp.stack([column_potentials + step, step], 1)
        if iteration > 0:
            changes[:, :, iteration % _ANDERSON_HISTORY_SIZE] = current - previous
        if (is_worse := ~(dual >= best_dual - 1e-6)).any():
            current[is_worse] = previous[is_worse]
            changes[is_worse] = 0
            dual[is_worse] = -math.inf
        previous, best_dual = current, dual
        if is_converged.any():
            outputs = row_potentials, column_potentials, masses
            for result, values in zip(solution, outputs, strict=True):
                result[problem_indices[is_converged]] = values[is_converged]
            is_active &= ~is_converged
            if not is_active.any():
                return solution
            if is_active.sum() < 0.75 * len(problem_indices):
                problems.retain_problems(is_active)
                problem_indices, previous, changes, best_dual, is_active = (
                    state[is_active]
                    for state in (problem_indices, previous, changes, best_dual, is_active)
                )
        weighted = changes[:, 1] * problems.b[:, None]
        gram = weighted @ changes[:, 1].mT
        gram += ridge * (1e-6 * xp.amax(gram, (1, 2))[:, None, None] + 1e-30)
        coefficients = xp.linalg.solve(gram, weighted @ previous[:, 1:].mT).mT
        column_potentials = previous[:, 0] - (coefficients @ changes[:, 0])[:, 0]
    raise TreeembedError(
        f"Sinkhorn's algorithm did not converge in {MAX_ITERATIONS:,} iterations; "
        "increase `regularization`"
    )


def _solve_dense(costs: Array, a: Array, b: Array, tolerance: float) -> list[Array]:
    xp = get_namespace(costs)
    row_minima = xp.amin(costs, 2)
    if (costs.mean((1, 2)) - row_minima.mean(1)).max() > _MAX_COLD_START_SPREAD:
        column_potentials = 4 * _solve_dense(costs / 4, a, b, _WARM_START_TOLERANCE)[1]
    else:
        column_potentials = convert_dtype(xp.amin(costs - row_minima[..., None], 1), xp.float64)
    problems = (
        _FusedBatch(costs, a, b)
        if _FusedBatch.is_supported(costs)
        else _DenseBatch(costs, a, b, column_potentials)
    )
    return _iterate_until_converged(problems, column_potentials, tolerance)


def _compute_plan_cost(costs: Array, a: Array, b: Array, column_potentials: Array) -> Array:
    """Return the cost of the plan with `column_potentials` and the exact row marginals `a`."""
    kernel = _compute_kernel(costs, column_potentials)[0]
    weights = convert_dtype(b, costs.dtype)[:, None]
    sums = weights @ kernel.mT
    kernel *= costs
    return (a * ((weights @ kernel.mT) / sums)[:, 0]).sum(1)


def _build_result(
    plan_costs: Array, a: Array, b: Array, solution: list[Array], regularization: float
) -> TransportResult:
    row_potentials, column_potentials, masses = solution
    # A potential is the marginal cost of its column's mass, so this corrects the residual error.
    cost = (plan_costs + (column_potentials * b * (1 - masses)).sum(1)).clip(min=0)
    objective = (row_potentials * a).sum(1) + (column_potentials * b).sum(1)
    return TransportResult(
        *(
            regularization * values
            for values in (cost, objective, row_potentials, column_potentials)
        )
    )


def _normalize_masses(
    weights: Array | None, problem_count: int, point_count: int, reference: Array
) -> Array:
    xp = get_namespace(reference)
    weights = np.ones(point_count) if weights is None else weights
    masses = xp.asarray(weights, dtype=xp.float64, device=reference.device)
    return xp.tile(masses / masses.sum(), (problem_count, 1))


def solve_transport(
    costs: Array, regularization: float, a: Array | None = None, b: Array | None = None
) -> TransportResult:
    """Solve a batch of cost matrices. The positive masses `a` and `b` default to uniform."""
    problem_count, row_count, column_count = costs.shape
    a = _normalize_masses(a, problem_count, row_count, costs)
    b = _normalize_masses(b, problem_count, column_count, costs)
    if costs.mean() > _MAX_FLOAT32_COST * regularization:
        costs = convert_dtype(costs, get_namespace(costs).float64)
    costs = costs / regularization
    solution = _solve_dense(costs, a, b, TOLERANCE)
    plan_costs = _compute_plan_cost(costs, a, b, solution[1])
    return _build_result(plan_costs, a, b, solution, regularization)


def solve_transport_in_blocks(
    x: Array, y: Array, regularization: float, a: Array, b: Array
) -> TransportResult:
    """Solve transport from points `x` to `y` under Euclidean distance, in linear memory."""
    a, b = _normalize_masses(a, 1, len(x), x), _normalize_masses(b, 1, len(y), y)
    x, y = x / regularization, y / regularization
    x_sample, y_sample = (
        slice(0, None, math.ceil(len(points) / _PILOT_POINT_COUNT)) for points in (x, y)
    )
    pilot = solve_transport(
        compute_euclidean_costs(x[x_sample], y[y_sample])[None], 1.0, a[0, x_sample], b[0, y_sample]
    )
    transposed = _BlockedProblem(y, x[x_sample], b, a[:, x_sample])
    column_potentials, _ = transposed.run_iteration(pilot.row_potentials)
    problem = _BlockedProblem(x, y, a, b)
    solution = _iterate_until_converged(problem, column_potentials, TOLERANCE)
    plan_costs = [
        _compute_plan_cost(problem.compute_costs(block), a[:, block], b, solution[1])
        for block in problem.blocks
    ]
    return _build_result(sum(plan_costs), a, b, solution, regularization)
