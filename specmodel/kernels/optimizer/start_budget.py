"""How many random starts the global search makes, from the evidence and the cost of a step.

`is_exhaustive` is true for the fits of analyses, and false for those of toys.
"""

from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.native import kernel

# Limits on `state.step_cost`. A cheap step takes a few microseconds.
CHEAP_STEP_COST, EXPENSIVE_STEP_COST = 5000.0, 20000.0
NONCONVEXITY_THRESHOLD = 0.8  # above this, a model of any cost gets random starts
# The same for `state.nonlinearity`, if steps are cheap, and if they are less than expensive.
CHEAP_NONLINEARITY_THRESHOLD, NONLINEARITY_THRESHOLD = 0.2, 10.0
MIN_START_COUNT, STARTS_PER_MINIMUM, MAX_START_COUNT = 4, 48, 480
TOY_FRACTION = 0.1  # of the starts; it also divides the threshold on the nonlinearity


@kernel
def is_nonconvex(state: OptimizerState, is_exhaustive: bool) -> bool:
    return state.nonconvexity > (0.25 if is_exhaustive else 1.0) * NONCONVEXITY_THRESHOLD


@kernel
def needs_nonlinearity(state: OptimizerState, is_exhaustive: bool) -> bool:
    """Return whether random starts are possible, so that `measure_nonlinearity` must run."""
    max_cost = EXPENSIVE_STEP_COST if is_exhaustive else CHEAP_STEP_COST
    return state.step_cost <= max_cost or is_nonconvex(state, is_exhaustive)


@kernel
def count_random_starts(state: OptimizerState, is_exhaustive: bool) -> int:
    """Return the number of starts, which grows with the number of minima found so far."""
    if state.nonlinearity < 0.0:
        return 0
    minimum_count = 1 + max(state.distinct_value_count, state.other_minimum_count)
    fraction = 1.0 if is_exhaustive else TOY_FRACTION
    is_cheap = state.step_cost <= CHEAP_STEP_COST
    threshold = CHEAP_NONLINEARITY_THRESHOLD if is_cheap else NONLINEARITY_THRESHOLD
    if not (
        minimum_count > 1
        or fraction * state.nonlinearity > threshold
        or is_nonconvex(state, is_exhaustive)
    ):
        return 0
    if not is_cheap:
        ratio = CHEAP_STEP_COST / state.step_cost
        fraction *= ratio if minimum_count > 2 and is_exhaustive else ratio * ratio * ratio
    start_count = min(STARTS_PER_MINIMUM * minimum_count, MAX_START_COUNT)
    return max(int(fraction * start_count), MIN_START_COUNT)
