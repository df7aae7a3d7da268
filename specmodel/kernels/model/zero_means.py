"""Tolerances that decide whether a Poisson mean counts as zero or as negative.

Both tests are relative to the mean's magnitude at the current point: the sum of its samples'
absolute yields, plus |x d(mean)/dx| for each parameter x. That bounds what a relative error in
the inputs does to the mean, whether samples, variations or the terms of a formula cancel. It
depends on no start value and on no parameter's unit. The absolute constants are numbers of events.
"""

import math

from specmodel.kernels.model.layout import POISSON, Model, Workspace
from specmodel.kernels.runtime.native import kernel

#: Relative to the magnitude. A positive mean below this is rounding error.
ROUNDING_TOLERANCE = 1e-13
#: Relative to the magnitude. A minimizer may leave a mean this far below zero.
NEGATIVE_MEAN_TOLERANCE = 1e-8
#: A count below this, or a negative mean above minus this, has no effect on a likelihood.
NEGLIGIBLE_EVENTS = 1e-15
#: Below this, count / mean**2 could overflow.
MIN_MEAN = 1e-140


@kernel
def compute_magnitudes(model: Model, work: Workspace, has_jacobian: bool) -> None:
    """Fill `work.magnitude` for the Poisson terms, at the point last evaluated."""
    for index in range(model.block_count):
        block = model.blocks[index]
        parameters = model.column_parameter[block.first_column :]
        for row in range(block.row_count if block.kind == POISSON else 0):
            total, jacobian_row = 0.0, work.jacobian[block.jacobian + row * block.column_count :]
            for sample in range(block.first_sample, block.end_sample):
                total += abs(work.cell_yield[model.samples[sample].first_cell + row])
            for column in range(block.column_count if has_jacobian else 0):
                total += abs(jacobian_row[column] * work.point[parameters[column]])
            work.magnitude[block.first_row + row] = total if total < math.inf else 0.0
    for term in range(model.row_count, model.term_count):
        work.magnitude[term] = 0.0  # a multiple of one parameter, in which nothing cancels


@kernel
def get_negative_mean_tolerance(work: Workspace, term: int) -> float:
    """Return how far below zero the mean of `term` may be and still count as zero."""
    return NEGATIVE_MEAN_TOLERANCE * work.magnitude[term] + NEGLIGIBLE_EVENTS


@kernel
def has_negative_mean(model: Model, work: Workspace, has_jacobian: bool) -> bool:
    """Whether a Poisson term with data has a mean that is negative beyond its tolerance."""
    is_measured = False
    for term in range(model.term_count):
        if work.mean[term] < 0.0 and model.is_poisson[term] and not math.isnan(work.data[term]):
            if not is_measured:
                compute_magnitudes(model, work, has_jacobian)
                is_measured = True
            if work.mean[term] < -get_negative_mean_tolerance(work, term):
                return True
    return False


@kernel
def round_means(model: Model, work: Workspace) -> None:
    """Set each Poisson mean that counts as zero to exactly zero."""
    compute_magnitudes(model, work, True)
    for term in range(model.term_count):
        if model.is_poisson[term]:
            upper = max(ROUNDING_TOLERANCE * work.magnitude[term], MIN_MEAN)
            if -get_negative_mean_tolerance(work, term) <= work.mean[term] < upper:
                work.mean[term] = 0.0
