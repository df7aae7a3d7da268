"""Pseudo-random starts for the global search, and the evidence that they are needed.

With each term replaced by its tangent at a minimum, a lower minimum at a distance d requires that
the non-linear part of the means outweighs the constraints' d**2 / 2. `state.nonlinearity`
estimates the ratio of the two. It includes products of variations and normalizations, which the
bounds along single parameters do not show.

No start depends on a parameter's name, index or unit: random numbers are assigned in order of
`state.impact`, and normalizations are drawn relative to the total yield.
"""

import math

from specmodel.kernels.model.evaluation import differentiate_yield
from specmodel.kernels.model.layout import (
    LOG_EVEN,
    LOG_ODD,
    POISSON,
    UNIT_NORMAL,
    Block,
    Model,
    Sample,
    Workspace,
)
from specmodel.kernels.optimizer.start_budget import CHEAP_STEP_COST, MIN_START_COUNT
from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.linear_algebra import copy, fill
from specmodel.kernels.runtime.native import kernel

# The distributions of the systematics' starts, which are used in turn.
UNIFORM_IN_RADIUS, FEW_LARGE_PULLS, FLIPPED_SIGNS, UNIFORM_WIDE = range(4)
DISTRIBUTION_COUNT = 4
UNIFORM_NARROW = -1  # for the first starts if steps are not cheap, since its descents are short
NARROW_AMPLITUDE = 0.7
MAX_PULL = 5.0
DEFAULT_RADIUS = 3.0  # for terms that have no lower bound of zero
# The relative change that is assumed for a free factor of a sample, and for a factor of one bin.
SAMPLE_FACTOR_SIZE, CELL_FACTOR_SIZE = 1.0, 0.2
MIN_KINK_DISTANCE = 0.05
MAX_ZERO_FACTOR_NONLINEARITY = 3.0
MODULUS = 2147483647  # of the Lehmer generator


@kernel
def add_rate_impacts(
    model: Model, state: OptimizerState, block: Block, sample: Sample, total_yield: float
) -> float:
    """Add to the impacts of the rate variations of `sample`; return the norm of their sizes."""
    sum_of_squares = 0.0
    for index in range(sample.first_rate, sample.first_shape):
        rate = model.variations[index]
        planes = model.coefficients[rate.coefficients :]
        for column in range(rate.column_count):
            i = model.column_parameter[block.first_column + rate.first_column + column]
            if state.lower[i] < state.upper[i]:
                size = abs(planes[LOG_ODD * rate.column_count + column])
                size += abs(planes[LOG_EVEN * rate.column_count + column])
                state.impact[i] += size * (1.0 + total_yield)
                sum_of_squares += size * size
    return math.sqrt(sum_of_squares)


@kernel
def add_shape_impacts(
    model: Model,
    work: Workspace,
    state: OptimizerState,
    block: Block,
    sample: Sample,
    total_yield: float,
) -> float:
    """Add to the impacts of the shape variations of `sample`.

    Return the norm of the value's derivatives in them, with factors of zero omitted.
    """
    sum_of_squares, total_nominal = 0.0, 1e-300
    for row in range(block.row_count):
        total_nominal += abs(model.nominal[sample.first_cell + row])
    for index in range(sample.first_shape, sample.end_shape):
        shape = model.variations[index]
        for column in range(shape.column_count):
            i = model.column_parameter[block.first_column + shape.first_column + column]
            if state.lower[i] == state.upper[i]:
                continue
            size = odd_derivative = even_derivative = 0.0
            for row in range(block.row_count):
                cell, offset = sample.first_cell + row, 2 * row * shape.column_count + column
                odd = model.coefficients[shape.coefficients + offset]
                even = model.coefficients[shape.coefficients + offset + shape.column_count]
                scale = (
                    work.partial_scale[cell]
                    if total_yield == 0.0 and work.cell_zero_count[cell]
                    else work.cell_scale[cell]
                )
                size += abs(odd) + abs(even)
                odd_derivative += work.term_derivative[block.first_row + row] * scale * odd
                even_derivative += work.term_derivative[block.first_row + row] * scale * even
            state.impact[i] += size / max(size, total_nominal) * (1.0 + total_yield)
            sum_of_squares += (abs(odd_derivative) + abs(even_derivative)) ** 2
    return math.sqrt(sum_of_squares)


@kernel
def update_normalization_scales(
    model: Model, work: Workspace, state: OptimizerState, block: Block, sample: Sample
) -> bool:
    """Update the scales of the free factors of `sample`, and return whether it has any."""
    has_free_factor = False
    for index in range(sample.first_factor, sample.end_factor):
        node = model.sample_factor_node[index]
        if node >= model.parameter_count:
            has_free_factor = True
        elif state.lower[node] < state.upper[node] and state.inverse_scale[node] >= 0.0:
            has_free_factor, total_mean, derivative = True, 0.0, 0.0
            for row in range(block.row_count):
                total_mean += abs(work.mean[block.first_row + row])
                derivative += abs(differentiate_yield(work, sample.first_cell + row, node))
            if block.kind == POISSON and total_mean > 0.0:
                state.inverse_scale[node] = max(state.inverse_scale[node], derivative / total_mean)
    return has_free_factor


@kernel
def measure_sample_nonlinearity(
    model: Model, work: Workspace, state: OptimizerState, block: Block, sample: Sample
) -> float:
    """Return the curvature from products of the variations and factors of `sample`."""
    total_yield = log_yield_derivative = partial_derivative = 0.0
    for row in range(block.row_count):
        cell, term_derivative = sample.first_cell + row, work.term_derivative[block.first_row + row]
        total_yield += abs(work.cell_yield[cell])
        log_yield_derivative += term_derivative * work.cell_yield[cell]
        if work.cell_zero_count[cell]:
            partial_derivative += term_derivative * work.partial_yield[cell]
    rate_size = add_rate_impacts(model, state, block, sample, total_yield)
    shape_derivative = add_shape_impacts(model, work, state, block, sample, total_yield)
    has_free_factor = update_normalization_scales(model, work, state, block, sample)
    if total_yield == 0.0:
        # A factor leaves its bound of zero if variations can reverse the sign of its derivative.
        change = state.radius * (shape_derivative + rate_size * max(-partial_derivative, 0.0))
        ratio = change / max(abs(partial_derivative), 1e-300)
        return min(0.5 * ratio, MAX_ZERO_FACTOR_NONLINEARITY) if has_free_factor else 0.0
    cell_factors = model.first_cell_factor[sample.first_cell :]
    factor_size = 0.0
    if has_free_factor:
        factor_size = SAMPLE_FACTOR_SIZE
    elif cell_factors[block.row_count] > cell_factors[0] or sample.floor > -math.inf:
        factor_size = CELL_FACTOR_SIZE
    return (
        abs(log_yield_derivative) * rate_size * (rate_size + 2.0 * factor_size)
        + 2.0 * (rate_size + factor_size) * shape_derivative
    )


@kernel
def measure_nonlinearity(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Set `nonlinearity`, `radius`, `impact` and `inverse_scale` in `state`, from `work`."""
    fill(state.impact, 0.0, model.parameter_count)
    fill(state.inverse_scale, 0.0, model.parameter_count)
    for index in range(model.term_count - model.row_count):
        state.inverse_scale[model.constraints[index].parameter] = -1.0
    # Deviances are not negative, so the pulls of any lower minimum are within this radius.
    state.radius = math.sqrt(2.0 * min(max(work.value, 0.0), 1e6))
    for index in range(model.block_count):
        if model.blocks[index].kind != POISSON and model.blocks[index].kind != UNIT_NORMAL:
            state.radius = DEFAULT_RADIUS
    product_curvature = even_curvature = 0.0
    for index in range(model.block_count):
        block = model.blocks[index]
        for sample in range(block.first_sample, block.end_sample):
            product_curvature += measure_sample_nonlinearity(
                model, work, state, block, model.samples[sample]
            )
    for i in range(model.parameter_count):
        if state.impact[i] > 0.0:
            even_curvature = max(even_curvature, -2.0 * work.asymmetry[i])
    for index in range(model.kink_count):
        i = model.kinks[index]
        if state.impact[i] > 0.0:
            distance = max(abs(work.point[i]), MIN_KINK_DISTANCE)
            even_curvature = max(even_curvature, -2.0 * work.asymmetry[i] / distance)
    state.nonlinearity = product_curvature + even_curvature


@kernel
def get_sort_key(state: OptimizerState, i: int) -> float:
    """Return a key that orders systematics by impact, and then normalizations by their share."""
    if state.impact[i] > 0.0:
        return -state.impact[i]
    return abs(state.best_point[i]) * state.inverse_scale[i]


@kernel
def sort_random_parameters(model: Model, state: OptimizerState) -> None:
    """List the parameters that random starts move in `state.random_order`, systematics first."""
    state.random_count = state.systematic_count = 0
    for i in range(model.parameter_count):
        if state.impact[i] > 0.0 or state.inverse_scale[i] > 0.0:
            index, key = state.random_count, get_sort_key(state, i)
            while index > 0 and get_sort_key(state, state.random_order[index - 1]) > key:
                state.random_order[index] = state.random_order[index - 1]
                index -= 1
            state.random_order[index] = i
            state.random_count += 1
            state.systematic_count += state.impact[i] > 0.0


@kernel
def draw_uniform(state: OptimizerState) -> float:
    state.random_state = state.random_state * 48271 % MODULUS
    return state.random_state / MODULUS


@kernel
def draw_pull(state: OptimizerState, distribution: int, best_pull: float) -> float:
    selector, offset = draw_uniform(state), 2.0 * draw_uniform(state) - 1.0
    probability = min(1.5 / state.systematic_count, 0.75)
    if distribution == UNIFORM_IN_RADIUS:
        amplitude = state.radius * math.sqrt(3.0 / state.systematic_count)
        return offset * min(max(amplitude, NARROW_AMPLITUDE), MAX_PULL)
    if distribution == UNIFORM_NARROW:
        return offset * NARROW_AMPLITUDE
    if distribution == FEW_LARGE_PULLS:
        return offset * (min(1.3 * state.radius, MAX_PULL) if selector < probability else 0.02)
    if distribution == FLIPPED_SIGNS:
        if selector > max(probability, 0.3):
            return best_pull
        return -math.copysign(max(abs(best_pull), 0.3), best_pull) * (1.1 + 0.4 * offset)
    return offset * min(max(state.radius, 3.0), MAX_PULL)


@kernel
def draw_start(model: Model, work: Workspace, state: OptimizerState, start_index: int) -> None:
    """Set `work.point` to the best point, with new values for the parameters in `random_order`."""
    copy(work.point, state.best_point, model.parameter_count)
    is_initial = start_index < MIN_START_COUNT
    distribution = start_index % DISTRIBUTION_COUNT
    if is_initial:
        distribution = UNIFORM_NARROW if state.step_cost > CHEAP_STEP_COST else UNIFORM_IN_RADIUS
    moves_normalizations = not is_initial and start_index % 3 > 0
    for index in range(state.random_count):
        i = state.random_order[index]
        if index < state.systematic_count:
            work.point[i] = draw_pull(state, distribution, state.best_point[i])
        elif moves_normalizations:  # to between 1% and 160% of the yield of a channel
            work.point[i] = math.exp(5.0 * draw_uniform(state) - 4.5) / state.inverse_scale[i]
