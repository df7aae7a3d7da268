"""Runs the kernels on one compiled model, from any number of threads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.model.hessian import Hessian, fill_hessian
from specmodel.kernels.model.layout import EXTERNAL, Model, allocate_workspace, allocate_zero_arrays
from specmodel.kernels.model.operations import KINK_CODES
from specmodel.kernels.model.terms import MAX_PENALTY
from specmodel.kernels.optimizer.entry_points import (
    evaluate_means,
    evaluate_point,
    increase_boundary_penalty,
    minimize_batch,
    reset_boundary_penalty,
)
from specmodel.kernels.optimizer.global_search import (
    SEARCH_ALL_MINIMA,
    SEARCH_GLOBAL,
    SEARCH_LOCAL,
    VALUE_TOLERANCE,
    MinimizerResult,
)
from specmodel.kernels.optimizer.local_minimizer import CONVERGED
from specmodel.kernels.optimizer.state import MAX_LOCAL_MINIMA, allocate_optimizer_state
from specmodel.kernels.runtime.native import Table, get_dtype
from specmodel.likelihood.block_hessian import BlockHessian
from specmodel.likelihood.callback import Callback, Request
from specmodel.likelihood.function_term import Bounds
from specmodel.likelihood.protocols import SearchHints
from specmodel.likelihood.terms import ExternalData, TermData

#: `all` searches more thoroughly than `lowest`, and also collects the higher minima.
type Search = Literal["local", "lowest", "all"]

SEARCH_CODES = {"local": SEARCH_LOCAL, "lowest": SEARCH_GLOBAL, "all": SEARCH_ALL_MINIMA}
#: Minima whose values differ by less than this are equally low.
MINIMUM_RESOLUTION = VALUE_TOLERANCE
OUTCOMES = Table[MinimizerResult]
#: A summary of events is trusted if the value at its minimum is this close to the true one.
MAX_SUMMARY_ERROR = 0.02
NO_REQUEST = nullcontext()
CONVERGED_STATUS = CONVERGED


class Session:
    """Scratch space that one thread borrows, in a `with` block, to work on one data set."""

    def __init__(self, model: Model, idle: list[Session]) -> None:
        self.model = model
        self.work = allocate_workspace(model)
        self.descent = allocate_optimizer_state(model)
        self._idle = idle
        self._hook_count = len(self.work.hooks)
        self._hooks: list[Any] = []
        self._external: Sequence[ExternalData] = ()
        self._callbacks: list[Callback] = []

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks, self._external = [], ()
        self._idle.append(self)

    def load(self, data: TermData, ranges: Bounds, is_fixed: np.ndarray) -> Session:
        """Derivatives of function terms stay within `ranges`, and skip fixed parameters."""
        hook_count = len(data.external) + len(data.functions)
        if data.values.shape != (self.model.term_count,) or hook_count != self._hook_count:
            raise ValueError("the data do not fit this model")
        for index, term in enumerate(data.functions):
            if index == len(self._callbacks):
                self._callbacks.append(Callback(self.work))
                self.work.hooks[len(data.external) + index] = self._callbacks[index].address
            self._callbacks[index].load(term, ranges, is_fixed)
        self.work.data[:] = data.values
        self.work.penalty, self.work.has_soft_barriers = math.inf, False
        self._external = data.external
        self._attach_hooks(data.external)
        return self

    def _attach_hooks(self, external: Sequence[ExternalData]) -> None:
        self._hooks = []  # releases their scratch space
        self._hooks = [data.create_hook() for data in external]
        for index, hook in enumerate(self._hooks):
            self.work.hooks[index], self.work.hook_contexts[index] = hook.address, hook.context

    def raise_callback_error(self) -> None:
        """Raise the exception of a user's function during the last call of a kernel."""
        for callback in self._callbacks:
            if (error := callback.error) is not None:
                callback.error = None
                raise error

    @contextmanager
    def _use_request(self, request: Request, fit_bounds: Bounds | None = None) -> Iterator[None]:
        """Set what function terms compute for the kernel calls in the block."""
        for callback in self._callbacks:
            callback.set_request(request, fit_bounds)
        yield
        for callback in self._callbacks:
            callback.set_request(Request.GRADIENT)
        self.raise_callback_error()

    def evaluate(self, point: Floats) -> float:
        """The deviance over two. The gradient, the means and the yields are left in `work`."""
        self.work.point[:] = point
        evaluate_point(self.model, self.work)
        self.raise_callback_error()
        return self.work.value

    def compute_value(self, point: Floats) -> float:
        """As `evaluate`, but `gradient` may be incomplete."""
        with self._use_request(Request.VALUE) if self._callbacks else NO_REQUEST:
            return self.evaluate(point)

    def compute_means(self, point: Floats) -> Floats:
        """The mean of every term. A Poisson mean that is zero up to rounding is zero."""
        self.work.point[:] = point
        evaluate_means(self.model, self.work)
        self.raise_callback_error()
        return self.work.mean.copy()

    @property
    def gradient(self) -> Floats:
        return self.work.gradient

    @property
    def term_weights(self) -> Floats:
        return self.work.weight

    @property
    def is_penalty_exhausted(self) -> bool:
        return self.work.penalty > MAX_PENALTY

    def reset_penalty(self) -> None:
        reset_boundary_penalty(self.model, self.work)

    def increase_penalty(self) -> bool:
        penalty = self.work.penalty
        increase_boundary_penalty(self.model, self.work)
        self.raise_callback_error()
        return self.work.penalty != penalty

    def get_best_gradient(self) -> Floats:
        return self.descent.best_gradient.copy()

    def get_other_minima(self, count: int) -> tuple[Floats, ...]:
        return tuple(self.descent.other_points.reshape(MAX_LOCAL_MINIMA, -1)[:count].copy())

    def minimize_rows(
        self,
        values: Floats,
        points: Floats,
        bounds: tuple[Floats, Floats],
        *,
        tolerance: float,
        search: Search,
        abort_on_stall: bool = False,
        request: Request = Request.STEP_HESSIAN,
    ) -> Any:
        """Fit each row of `values` from that row of `points`, in place; return the outcomes.

        A parameter whose bounds are equal is fixed. `abort_on_stall` fails early at a kink.
        """
        row_count = len(points)
        term_count, parameter_count = self.model.term_count, self.model.parameter_count
        if values.shape != (row_count, term_count) or points.shape != (row_count, parameter_count):
            raise ValueError("the data or the start values do not fit this model")
        self.descent.lower[:], self.descent.upper[:] = bounds
        self.descent.tolerance, self.descent.abort_on_stall = tolerance, abort_on_stall
        has_summary = any(data.summary is not data for data in self._external)
        code = SEARCH_CODES[search]
        with self._use_request(request, bounds) if self._callbacks else NO_REQUEST:
            outcomes = self._minimize_from_summary(values, points, code) if has_summary else None
            return self._run_minimizer(values, points, code) if outcomes is None else outcomes

    def _minimize_from_summary(self, values: Floats, points: Floats, search: int) -> Any:
        """Search on the event summaries, then refine on all events. Return None on failure."""
        self._attach_hooks([data.summary for data in self._external])
        summary_outcomes = self._run_minimizer(values, summary_minima := points.copy(), search)
        self._attach_hooks(self._external)
        if (summary_outcomes["status"] != CONVERGED).any():
            return None
        outcomes = self._run_minimizer(values, summary_minima, SEARCH_LOCAL)
        if not np.allclose(outcomes["value"], summary_outcomes["value"], 1e-7, MAX_SUMMARY_ERROR):
            return None
        points[:], outcomes["minimum_count"] = summary_minima, summary_outcomes["minimum_count"]
        return outcomes

    def _run_minimizer(self, values: Floats, points: Floats, search: int) -> Any:
        self.descent.search_mode, count = search, len(points)
        outcomes: Any = np.empty(count, get_dtype(OUTCOMES))
        minimize_batch(self.model, self.work, self.descent, values, points, outcomes, count)
        return outcomes

    def compute_block_hessian(self, point: Floats, *, gauss_newton: bool = False) -> BlockHessian:
        """The Hessian, or its Gauss-Newton part. The gradient is left in `work`."""
        model, hessian = self.model, self._hessian
        hessian.gauss_newton = gauss_newton
        shared, local = model.order[: model.shared_count], model.order[model.shared_count :]
        across = np.zeros((model.parameter_count, len(shared)))
        within = np.zeros((len(local), hessian.max_local_count))
        hessian.shared_columns, hessian.local_blocks = across, within
        hessian.adjoint[:], self.work.point[:] = 0.0, point
        request = Request.GAUSS_NEWTON if gauss_newton else Request.HESSIAN
        with self._use_request(request) if self._callbacks else NO_REQUEST:
            fill_hessian(model, self.work, hessian)
        square, rank = across[: len(shared)], hessian.rank[len(shared) :]
        within[np.arange(len(local)), rank] *= 2
        return BlockHessian(shared, local, square + square.T, across[len(shared) :], within, rank)

    @cached_property
    def _hessian(self) -> Hessian:
        model = self.model
        rows = model.local_row[model.order]
        rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
        max_factor_count = int(np.diff(model.first_cell_factor).max(initial=0))
        sizes = {
            "shared_columns local_blocks": 0,
            "block_matrix": model.max_column_count**2,
            "adjoint": model.tape.node_count,
            "log_derivative cell_derivative sample_derivative": model.max_column_count,
            "factors": len(model.sample_factor_node) + max_factor_count,
        }
        depth = int(rank[model.shared_count :].max(initial=0)) + 1
        return Hessian(
            max_local_count=depth, gauss_newton=0, rank=rank, **allocate_zero_arrays(sizes)
        )


class Engine:
    """A model with a pool of idle sessions. Results do not depend on a session's earlier use."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._idle: list[Session] = []

    @cached_property
    def has_kinks(self) -> bool:
        """Whether the gradient can be discontinuous other than at zero, which kernels handle."""
        floors = np.asarray(self.model.samples)["floor"] > -math.inf
        operations = np.asarray(self.model.tape.instructions)["operation"]
        return bool(floors.any() or np.isin(operations, KINK_CODES).any())

    @cached_property
    def hints(self) -> SearchHints:
        model, restarts = self.model, np.asarray(self.model.restarts)
        has_hooks = bool((np.asarray(model.blocks)["kind"] == EXTERNAL).any())
        return SearchHints(
            has_kinks=self.has_kinks,
            can_cancel_parameters=has_hooks or model.tape.node_count > model.parameter_count,
            is_nonlinear=bool((restarts["max_curvature"] == math.inf).any()),
            constrained_indices=np.asarray(model.constraints)["parameter"],
            restarts=restarts,
            peaks=np.asarray(model.peaks),
        )

    def find_normalizations(self, cell_ranges: Iterable[slice]) -> NDArray[np.bool_]:
        model = self.model
        is_factor = np.zeros(model.tape.node_count, dtype=bool)
        is_factor[model.sample_factor_node] = True
        for cells in cell_ranges:
            first, end = model.first_cell_factor[cells.start], model.first_cell_factor[cells.stop]
            is_factor[model.cell_factor_node[first:end]] = True
        is_normalization = np.zeros(model.parameter_count, dtype=bool)
        entries = np.repeat(is_factor, np.diff(model.tape.first_entry))
        is_normalization[model.tape.entry_parameter[entries]] = True
        is_normalization[np.asarray(model.restarts)["parameter"]] = False
        return is_normalization

    def tabulate_local_parameters(self) -> Ints:
        model = self.model
        local = model.order[model.shared_count :]
        rows = model.local_row[local]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        table = np.full((ranks.max(initial=-1) + 1, model.term_count), -1)
        table[ranks, rows] = local
        return table

    def open_session(self, data: TermData, ranges: Bounds, is_fixed: np.ndarray) -> Session:
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self.model, self._idle)
        return session.load(data, ranges, is_fixed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.model,)
