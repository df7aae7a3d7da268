"""Each term of the likelihood as a function of its mean: value, first and second derivative.

Values are deviances, zero where the mean equals the data, so they stay precise at high counts.

If `work.penalty` is infinite, a negative Poisson mean is infeasible (see `has_negative_mean`).
Minimizers use a finite value, which adds a quadratic penalty below zero in bins with no events,
and call `increase_penalty` after each minimization until the penalty has no effect. In a bin with
events the logarithm is a barrier; `work.has_soft_barriers` continues it by a parabola, so that a
fit can start at a negative mean.
"""

import math

from specmodel.kernels.model.layout import NORMAL, POISSON, UNIT_NORMAL, Block, Model, Workspace
from specmodel.kernels.model.zero_means import (
    MIN_MEAN,
    NEGATIVE_MEAN_TOLERANCE,
    NEGLIGIBLE_EVENTS,
    ROUNDING_TOLERANCE,
    compute_magnitudes,
    get_negative_mean_tolerance,
)
from specmodel.kernels.runtime.linear_algebra import fill
from specmodel.kernels.runtime.native import call_hook, kernel

INITIAL_PENALTY = 300.0
MAX_PENALTY = 1e50
MAX_LAGRANGIAN_PENALTY = 1e12  # above it only the multipliers change, to preserve precision


@kernel
def get_barrier_threshold(work: Workspace, count: float) -> float:
    """The mean below which -count * ln(mean) is replaced by a parabola."""
    if not work.has_soft_barriers:
        return MIN_MEAN
    return max(count / math.sqrt(work.penalty), MIN_MEAN)


@kernel
def get_penalty_coefficient(work: Workspace, term: int) -> float:
    scale = work.penalty_scale[term]
    return min(work.penalty, MAX_LAGRANGIAN_PENALTY) / (scale * min(scale, 1.0))


@kernel
def evaluate_poisson_term(work: Workspace, term: int) -> float:
    count, mean = work.data[term], work.mean[term]
    if count > NEGLIGIBLE_EVENTS:
        clipped_mean = max(mean, get_barrier_threshold(work, count))
        excess = (clipped_mean - count) / count
        # log is faster, but a large count needs the precision of log1p.
        needs_log1p = count > 1e3 and abs(excess) < 0.5
        value = count * (
            excess - (math.log1p(excess) if needs_log1p else math.log(clipped_mean / count))
        )
        derivative, weight = (
            (clipped_mean - count) / clipped_mean,
            count / (clipped_mean * clipped_mean),
        )
        offset = mean - clipped_mean
        work.term_derivative[term], work.weight[term] = derivative + weight * offset, weight
        if offset < 0.0 and not work.has_soft_barriers:
            return math.inf
        return value + offset * (derivative + 0.5 * weight * offset)
    work.term_derivative[term] = work.weight[term] = 0.0
    if math.isnan(count):
        return 0.0
    work.term_derivative[term] = 1.0
    if work.penalty == math.inf:
        return mean
    # With no events the term is linear; an augmented Lagrangian enforces mean >= 0.
    coefficient = get_penalty_coefficient(work, term)
    residual = min(mean, work.multiplier[term] / coefficient)
    next_multiplier = work.multiplier[term] - coefficient * mean
    if next_multiplier > 0.0:
        work.term_derivative[term], work.weight[term] = 1.0 - next_multiplier, coefficient
    return mean + residual * (0.5 * coefficient * residual - work.multiplier[term])


@kernel
def evaluate_unit_normal_term(work: Workspace, term: int) -> float:
    pull = work.mean[term] - work.data[term]
    work.term_derivative[term], work.weight[term] = pull, 1.0
    return 0.5 * pull * pull


@kernel
def evaluate_normal_block(work: Workspace, row: int, is_exact: float) -> float:
    """The second datum is zero, except in Asimov data, where it is the expected deviation."""
    sigma = work.mean[row + 1]
    pull = (work.mean[row] - work.data[row]) / sigma
    relative_deviation = work.data[row + 1] / sigma
    square, precision = pull * pull + relative_deviation * relative_deviation, 1.0 / (sigma * sigma)
    work.term_derivative[row], work.term_derivative[row + 1] = pull / sigma, (1.0 - square) / sigma
    work.weight[row], work.weight[row + 1] = precision, 2.0 * precision  # the expected values
    curvature = work.hook_output[3:]
    curvature[0], curvature[3] = precision, (3.0 * square - 1.0 if is_exact else 2.0) * precision
    curvature[1] = curvature[2] = -2.0 * pull * precision if is_exact else 0.0
    return 0.5 * square + math.log(sigma)


@kernel
def evaluate_external_block(work: Workspace, block: Block, is_exact: float) -> float:
    """A hook is an entry `(context, means, output)` that gives any function of the block's means.

    It writes the value, the gradient and the square curvature matrix to `output`, in that order.
    The curvature must be exact if `output[0]` is 1 on entry, and otherwise positive semidefinite.
    If `output[1]` is 1, an infeasible point must give infinity, and not a continuation.
    """
    output = work.hook_output
    fill(output, 0.0, 1 + block.row_count * (1 + block.row_count))
    output[0], output[1] = is_exact, work.penalty == math.inf
    hook, context = work.hooks[block.hook], work.hook_contexts[block.hook]
    call_hook(hook, context, work.mean[block.first_row :], output)
    for row in range(block.row_count):
        work.term_derivative[block.first_row + row] = output[1 + row]
        work.weight[block.first_row + row] = 1.0
    return output[0]


@kernel
def evaluate_block_terms(work: Workspace, block: Block, is_exact: float) -> float:
    if block.kind == POISSON or block.kind == UNIT_NORMAL:
        value = 0.0
        for row in range(block.first_row, block.first_row + block.row_count):
            if block.kind == POISSON:
                value += evaluate_poisson_term(work, row)
            else:
                value += evaluate_unit_normal_term(work, row)
        return value
    if block.kind == NORMAL:
        return evaluate_normal_block(work, block.first_row, is_exact)
    return evaluate_external_block(work, block, is_exact)


@kernel
def evaluate_constraint_terms(model: Model, work: Workspace) -> float:
    value = 0.0
    for index in range(model.term_count - model.row_count):
        constraint, term = model.constraints[index], model.row_count + index
        work.mean[term] = constraint.scale * work.point[constraint.parameter]
        if index < model.poisson_constraint_count:
            value += evaluate_poisson_term(work, term)
        else:
            value += evaluate_unit_normal_term(work, term)
        work.gradient[constraint.parameter] += constraint.scale * work.term_derivative[term]
    return value


@kernel
def reset_penalty(model: Model, work: Workspace, has_soft_barriers: int) -> None:
    work.penalty, work.has_soft_barriers = INITIAL_PENALTY, has_soft_barriers
    fill(work.multiplier, 0.0, model.term_count)
    fill(work.penalty_scale, 1.0, model.term_count)


@kernel
def increase_penalty(model: Model, work: Workspace) -> bool:
    """If a penalty is active at `work.point`, multiply `work.penalty` by 100 and return True."""
    is_active = is_measured = False
    for term in range(model.term_count):
        count, mean = work.data[term], work.mean[term]
        if not model.is_poisson[term]:
            continue
        if count > NEGLIGIBLE_EVENTS:
            is_active |= mean < get_barrier_threshold(work, count)
        elif count >= 0.0 and (mean < 0.0 or work.multiplier[term] > 0.0):
            if not is_measured:
                compute_magnitudes(model, work, True)
                is_measured = True
            coefficient, tolerance = (
                get_penalty_coefficient(work, term),
                get_negative_mean_tolerance(work, term),
            )
            residual = min(mean, work.multiplier[term] / coefficient)
            is_active |= abs(residual) > 0.5 * tolerance
            # A few more rounds usually leave a mean that `round_means` takes to be zero.
            is_active |= (
                residual > ROUNDING_TOLERANCE * work.magnitude[term]
                and work.penalty < MAX_LAGRANGIAN_PENALTY
            )
            work.multiplier[term] = max(0.0, work.multiplier[term] - coefficient * mean)
            work.penalty_scale[term] = tolerance / NEGATIVE_MEAN_TOLERANCE
    if is_active:
        work.penalty *= 100.0
    return is_active
