"""The choice of a solver for a batch, its division into tasks, and the fallback."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.batch.products import BLOCK_SIZE
from ..._utils import batch_cost_model as costs
from ..._utils import parallel
from ..._utils.cost_model import ProblemSize
from ..._utils.memory import fits_in_memory
from ..._utils.validation import Array
from .._splitting import Folds
from .problems import Problems, select_fits
from .single import SingleSolver, StatisticsSolver
from .solvers import BatchSolver, DataSolver, DowndateSolver, GramSolver, ScatterSolver, Threads

# Bounds on the arrays of one call to the solver, and on the time that Ctrl-C and progress wait.
_MAX_TASK_VALUES = 250_000
_MAX_TASK_NS = 2e8
_MIN_TASK_BLOCKS = 8
# A solver that squares the condition number first tries a few blocks, in case they all fail.
_TRIAL_BLOCKS, _MIN_BLOCKS_FOR_TRIAL = 2, 5
# Shorter single fits would contend for the GIL.
_MIN_PARALLEL_FIT_NS = 1e6


class Plan(NamedTuple):
    """A solver class, its estimated time, and whether each weighting needs its own instance."""

    solver: type
    work_ns: float
    is_per_weighting: bool = False


class TaskResult[R](NamedTuple):
    """The accurate problems of a task, its size, and the summary of those problems, if any."""

    solved: Array
    n_problems: int
    summaries: list[R]


def _measure_batch(problems: Problems, indices: Array) -> costs.BatchSize:
    dataset, weightings = problems.dataset, problems.weighting_index[indices]
    (n, p), X = dataset.X.shape, dataset.X
    n_train_rows, n_test_rows = float(n), 0.0
    if isinstance(problems.weightings, Folds):
        n_train_rows = problems.folds.train_sizes[weightings].sum() / len(indices)
        n_test_rows = problems.folds.test_sizes[weightings].sum() / len(indices)
    return costs.BatchSize(
        ProblemSize(n, p, problems.Y.shape[1], problems.n_components, X.dtype.itemsize),
        len(indices),
        1 + int(np.count_nonzero(weightings[1:] != weightings[:-1])),
        float(n_train_rows),
        float(n_test_rows),
        None if dataset.is_dense else X.nnz,
    )


def _count_block_values(size: costs.BatchSize, length: int) -> int:
    """Return about how many values the recurrence stores for one block."""
    return BLOCK_SIZE * length * (2 * size.fit.n_components + 5 * size.fit.n_targets)


def _list_squared_plans(problems: Problems, size: costs.BatchSize) -> Iterator[Plan]:
    """Yield the applicable plans that square the condition number of X."""
    settings, output, is_dense = problems.settings, problems.output, problems.dataset.is_dense
    n, p, *_ = size.fit
    copy_values = n * p if is_dense else 0
    gram_values = 2 * n * n + _count_block_values(size, n)
    if output != "coef" and fits_in_memory(8 * (copy_values + gram_values)):
        n_matrices = size.n_weightings if settings.scale else 1
        yield Plan(GramSolver, costs.estimate_gram_batch_ns(size, n_matrices), settings.scale)
    is_linear = is_dense and settings.kernel is None
    if not (is_linear and p < n and fits_in_memory(8 * (4 * p * p + _count_block_values(size, p)))):
        return
    if isinstance(problems.weightings, Folds) and not problems.folds.train_indices:
        if problems.permutations is None:
            yield Plan(StatisticsSolver, costs.estimate_statistics_batch_ns(size))
        if output != "diagnostics" and fits_in_memory(16 * copy_values):
            yield Plan(DowndateSolver, costs.estimate_downdate_batch_ns(size))
    if output == "scores" and fits_in_memory(16 * copy_values):
        yield Plan(ScatterSolver, costs.estimate_scatter_batch_ns(size), is_per_weighting=True)


def select_plan(problems: Problems, indices: Array, failed_solver: type | None = None) -> Plan:
    """Return the fastest plan for these problems that is more accurate than `failed_solver`."""
    size, settings = _measure_batch(problems, indices), problems.settings
    is_kernel = settings.kernel is not None
    plans = [Plan(SingleSolver, costs.estimate_single_fits_ns(size, is_kernel=is_kernel))]
    if failed_solver is DataSolver or settings.n_landmarks is not None:
        return plans[0]
    n, p, *_ = size.fit
    n_bytes = 8 * (2 * n * p + _count_block_values(size, n + p))  # X is copied.
    if problems.dataset.is_dense and not is_kernel and fits_in_memory(n_bytes):
        plans.append(Plan(DataSolver, costs.estimate_data_batch_ns(size)))
    if failed_solver is None:
        plans += _list_squared_plans(problems, size)
    return min(plans, key=lambda plan: plan.work_ns)


def _split_tasks(
    solver: BatchSolver, indices: Array, work_ns: float, *, has_trial: bool
) -> list[Array]:
    """Divide `indices` into whole blocks. No result may depend on the thread count, nor do they."""
    n_blocks = math.ceil(len(indices) / BLOCK_SIZE)
    max_blocks = min(
        _MAX_TASK_VALUES / (solver.values_per_problem * BLOCK_SIZE),
        max(_MAX_TASK_NS * n_blocks / work_ns, _MIN_TASK_BLOCKS),
    )
    if n_blocks >= _MIN_BLOCKS_FOR_TRIAL and has_trial:
        trial_size = _TRIAL_BLOCKS * BLOCK_SIZE
        others = _split_tasks(solver, indices[trial_size:], work_ns, has_trial=False)
        return [indices[:trial_size], *others]
    step = BLOCK_SIZE * 2 * math.ceil(n_blocks / math.ceil(n_blocks / max_blocks) / 2)
    return [indices[start : start + step] for start in range(0, len(indices), step)]


def _choose_threads(solver: BatchSolver, n_problems: int, work_ns: float) -> Threads:
    """Give threads whole blocks if those are many and short enough, or else parts of products."""
    n_blocks, n_threads = math.ceil(n_problems / BLOCK_SIZE), parallel.choose_thread_count(work_ns)
    if n_threads == 1:
        return Threads()
    product_ns = costs.estimate_block_products_ns(min(n_problems, BLOCK_SIZE), solver.matrix_size)
    for_products = parallel.choose_thread_count(product_ns)
    if n_blocks >= for_products and 1 < n_blocks > work_ns / _MAX_TASK_NS:
        return Threads(for_blocks=min(n_threads, n_blocks))
    return Threads(for_products=for_products)


def _run_task[R](
    solver: Any, summarize: Callable[[Any], R], threads: Threads, task: Array
) -> TaskResult[R]:
    with np.errstate(all="ignore"):  # A fit that overflows fails the accuracy test.
        fits, is_accurate = solver.solve(task, threads)
        solved = task[is_accurate]
        if 0 < len(solved) < len(task):
            fits = select_fits(fits, is_accurate)
        return TaskResult(solved, len(task), [summarize(fits)] if len(solved) else [])


def _run_solver[R](
    problems: Problems, plan: Plan, indices: Array, summarize: Callable[[Any], R]
) -> Iterator[TaskResult[R]]:
    """Yield the result of each task, in order."""
    with np.errstate(all="ignore"):
        solver = plan.solver(problems, indices)
    problem_ns = plan.work_ns / len(indices)
    if isinstance(solver, BatchSolver):
        has_trial = plan.solver is not DataSolver and not plan.is_per_weighting
        for task in _split_tasks(solver, indices, plan.work_ns, has_trial=has_trial):
            threads = _choose_threads(solver, len(task), problem_ns * len(task))
            yield _run_task(solver, summarize, threads, task)
        return
    is_parallel = len(indices) > 1 and _MIN_PARALLEL_FIT_NS < problem_ns < _MAX_TASK_NS
    with parallel.open_thread_pool(plan.work_ns * is_parallel) as pool:
        for tasks in batched(indices[:, None], pool.size, strict=False):
            yield from pool.map_items(partial(_run_task, solver, summarize, Threads()), tasks)


def _run_plan[R](
    problems: Problems, plan: Plan, indices: Array, summarize: Callable[[Any], R]
) -> Generator[TaskResult[R]]:
    groups = [indices]
    if plan.is_per_weighting:
        groups = np.split(indices, np.flatnonzero(np.diff(problems.weighting_index[indices])) + 1)
    for group in groups:
        group_plan = plan._replace(work_ns=plan.work_ns * len(group) / len(indices))
        yield from _run_solver(problems, group_plan, group, summarize)


def solve_problems[R](problems: Problems, summarize: Callable[[Any], R]) -> Iterator[R]:
    """Yield summarize(fits) for HeldOutFits or LinearFits that cover each problem once.

    `summarize` may run on several threads at once.
    """
    is_pending, failed_solver = np.ones(len(problems.weighting_index), bool), None
    while len(indices := np.flatnonzero(is_pending)):
        plan = select_plan(problems, indices, failed_solver)
        with closing(_run_plan(problems, plan, indices, summarize)) as results:
            for position, result in enumerate(results):
                is_pending[result.solved] = False
                yield from result.summaries
                # The problems of a batch are alike, so most of the others would fail too.
                if position == 0 and 2 * len(result.solved) < result.n_problems:
                    break
        failed_solver = plan.solver
