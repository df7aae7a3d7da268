"""The minimizer's state and scratch space."""

import math

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.model.layout import EXTERNAL, Model, allocate_zero_arrays
from specmodel.kernels.runtime.native import Struct

LBFGS_MEMORY = 8  # pairs of step and gradient change
BOUND_GRID_SIZE = 17  # points at which the lower bound along a systematic is tabulated
MAX_LOCAL_MINIMA = 8
MAX_DISTINCT_VALUES = 32


class OptimizerState(Struct):
    """The minimizer's state. Each thread needs its own."""

    tolerance: float
    search_mode: int
    abort_on_stall: int  # stop when steps stall at a kink, so that the bundle method takes over
    stalled_step_count: int
    evaluation_count: int
    other_minimum_count: int  # local minima found besides the best
    other_points: Floats
    other_values: Floats
    lower: Floats
    upper: Floats

    damping: float
    max_curvature_reduction: float  # the fraction of a constraint's curvature that may cancel
    is_fixed: Floats  # 1 if the parameter's step is prescribed by `fixed_step`, otherwise 0
    fixed_step: Floats
    weight: Floats  # curvature of each term, from its `dual` estimate
    dual: Floats
    diagonal: Floats
    inverse_diagonal: Floats  # 0 for fixed parameters
    gauss_newton_diagonal: Floats
    row_weight: Floats  # after elimination of the local parameters
    row_offset: Floats  # of each mean from the minimum of its penalty, or its linear prediction
    row_value: Floats
    row_change: Floats  # first-order change of each mean along `direction`
    factor: Floats
    scratch: Floats
    reduced: Floats

    pair_count: int
    pair_step: Floats
    pair_change: Floats
    pair_weight: Floats
    pair_alpha: Floats
    step: Floats
    direction: Floats  # of the line search
    residual: Floats
    previous_point: Floats
    previous_gradient: Floats
    previous_mean: Floats
    effective_lower: Floats
    effective_upper: Floats
    best_point: Floats
    best_gradient: Floats
    bound_values: Floats
    nonconvexity: float
    even_squared_norm: Floats
    variance: Floats
    best_mean_curvature: Floats
    is_restarted: Floats  # 1 if the parameter's bound has selected it in this round, otherwise 0

    step_cost: float  # see `estimate_step_cost`
    nonlinearity: float  # see random_starts.py; -1 if it was not measured at the best point
    radius: float  # of the ball of pulls that contains every lower minimum
    impact: Floats  # of each free systematic on the yields; 0 for other parameters
    inverse_scale: Floats  # of a free normalization: 1 / the value at which it fills a channel
    random_order: Ints
    random_count: int
    systematic_count: int
    random_state: int
    distinct_values: Floats  # of the local minima that random starts have reached
    distinct_value_count: int


def estimate_step_cost(model: Model) -> float:
    """Return the approximate operation count of a Newton step; infinite if it calls a hook."""
    if (np.asarray(model.blocks)["kind"] == EXTERNAL).any():
        return math.inf
    item_count = len(model.nominal) + 2 * (model.term_count + model.tape.node_count)
    return float(np.count_nonzero(model.coefficients) + 10 * item_count)


def allocate_optimizer_state(model: Model) -> OptimizerState:
    size = model.row_count if model.in_row_space else model.shared_count
    sizes = {
        "lower upper is_fixed fixed_step diagonal": model.parameter_count,
        "inverse_diagonal gauss_newton_diagonal step direction": model.parameter_count,
        "residual previous_point previous_gradient": model.parameter_count,
        "effective_lower effective_upper": model.parameter_count,
        "best_point best_gradient best_mean_curvature": model.parameter_count,
        "even_squared_norm variance is_restarted": model.parameter_count,
        "impact inverse_scale random_order": model.parameter_count,
        "distinct_values": MAX_DISTINCT_VALUES,
        "other_points": MAX_LOCAL_MINIMA * model.parameter_count,
        "other_values": MAX_LOCAL_MINIMA,
        "bound_values": model.shared_count * BOUND_GRID_SIZE,
        "weight dual previous_mean": model.term_count,
        "row_weight row_offset row_value row_change": model.row_count,
        "factor": size**2,
        "scratch": model.row_count * model.shared_count
        if model.in_row_space
        else model.max_column_count**2,
        "reduced": model.shared_count,
        "pair_step pair_change": LBFGS_MEMORY * model.parameter_count,
        "pair_weight pair_alpha": LBFGS_MEMORY,
    }
    return OptimizerState(
        tolerance=0.0,
        search_mode=0,
        abort_on_stall=0,
        stalled_step_count=0,
        nonconvexity=0.0,
        evaluation_count=0,
        other_minimum_count=0,
        damping=0.0,
        max_curvature_reduction=0.0,
        pair_count=0,
        step_cost=estimate_step_cost(model),
        nonlinearity=0.0,
        radius=0.0,
        random_count=0,
        systematic_count=0,
        random_state=0,
        distinct_value_count=0,
        **allocate_zero_arrays(sizes),
    )
