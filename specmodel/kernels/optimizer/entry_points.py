"""The entry points of the compiled minimizer."""

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.evaluation import evaluate_model
from specmodel.kernels.model.layout import Model, Workspace
from specmodel.kernels.model.terms import increase_penalty, reset_penalty
from specmodel.kernels.model.zero_means import round_means
from specmodel.kernels.optimizer.global_search import (
    SEARCH_LOCAL,
    MinimizerResult,
    search_lower_minima,
    store_best,
)
from specmodel.kernels.optimizer.local_minimizer import minimize_locally
from specmodel.kernels.optimizer.peak_search import search_peaks
from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.linear_algebra import copy
from specmodel.kernels.runtime.native import Table, entry


@entry
def minimize_batch(
    model: Model,
    work: Workspace,
    state: OptimizerState,
    data: Floats,
    points: Floats,
    outcomes: Table[MinimizerResult],
    dataset_count: int,
) -> None:
    """Fit each row of `data` from that row of `points`, and overwrite the row with its minimum."""
    for index in range(dataset_count):
        point, best = points[index * model.parameter_count :], outcomes[index]
        copy(work.data, data[index * model.term_count :], model.term_count)
        copy(work.point, point, model.parameter_count)
        state.evaluation_count = state.other_minimum_count = 0
        store_best(model, work, state, best, minimize_locally(model, work, state))
        if state.search_mode != SEARCH_LOCAL:
            search_peaks(model, work, state, best)
            search_lower_minima(model, work, state, best)
        copy(point, state.best_point, model.parameter_count)
        best.minimum_count = 1 + state.other_minimum_count  # type: ignore[misc]
        best.evaluation_count = state.evaluation_count  # type: ignore[misc]


@entry
def evaluate_point(model: Model, work: Workspace) -> None:
    evaluate_model(model, work)


@entry
def evaluate_means(model: Model, work: Workspace) -> None:
    """As `evaluate_point`, but set each Poisson mean that is zero up to rounding to zero."""
    evaluate_model(model, work)
    round_means(model, work)


@entry
def reset_boundary_penalty(model: Model, work: Workspace) -> None:
    """For external minimizers: start with the initial penalty and soft barriers."""
    reset_penalty(model, work, 1)


@entry
def increase_boundary_penalty(model: Model, work: Workspace) -> None:
    """For external minimizers: increase `work.penalty` if another minimization is needed."""
    evaluate_model(model, work)
    increase_penalty(model, work)
