"""The arrays that describe a model to the kernels, and the scratch space that they work in.

A model is blocks of rows. Each row has a mean, summed over the block's samples:

    mean = sum of (rate variations * factors * (nominal + shape variations))

A parameter that is only a factor in one row is *local* to it; the others are *shared*, and are
the columns of the blocks that they act on. Separating them makes the cost linear in bins.
"""

from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.runtime.native import Struct, Table

# How a block's means are compared with its data.
POISSON = 0
UNIT_NORMAL = 1
NORMAL = 2  # two rows: the mean and the standard deviation
EXTERNAL = 3  # computed by a hook: see `evaluate_external_block`

# The even function of a variation. POLYNOMIAL is for rates alone.
KINK, PARABOLA, SMOOTH = range(3)
POLYNOMIAL = -1

# The planes of a rate variation's coefficients. Only POLYNOMIAL has the six that start at POWERS.
LOG_ODD, LOG_EVEN, ASYMMETRY, POWERS = range(4)


class Block(NamedTuple):
    kind: int
    first_row: int
    row_count: int
    first_column: int
    column_count: int
    first_sample: int
    end_sample: int
    jacobian: int  # offset of its rows-by-columns matrix in `Workspace.jacobian`
    hook: int  # index in `Workspace.hooks`, if EXTERNAL


class Sample(NamedTuple):
    """A cell is one row of one sample."""

    first_cell: int
    first_factor: int
    end_factor: int
    first_rate: int
    first_shape: int
    end_shape: int
    floor: float


class Variation(NamedTuple):
    """A sample's variations of one kind, dense over a run of its block's columns.

    A shape has an odd and an even plane of coefficients for each row.
    """

    curve: int
    first_column: int
    column_count: int
    coefficients: int
    derivative_offset: int  # of a rate's derivatives in `Workspace.log_derivative`


class InterpolationCurve(NamedTuple):
    shape: int
    width: float


class Constraint(NamedTuple):
    """A term whose mean is `scale` times one parameter."""

    parameter: int
    scale: float


class Instruction(NamedTuple):
    operation: int
    left: int
    right: int
    constant: float


class Restart(NamedTuple):
    """A new start for the global search: `value - mirror * (the parameter's best value)`."""

    parameter: int
    value: float
    mirror: float
    max_curvature: float  # tried only if the parameter's `mean_curvature` is below this


class PeakGridPoint(NamedTuple):
    """A position and width at which the global search fits a peak. Consecutive ones form a scan."""

    parameter: int
    position: float
    width_parameter: int  # -1 if there is none
    width: float
    amplitude_parameter: int  # no peak is searched if it is fixed at 0; -1 if there is none
    is_scan_end: int


class Tape(Struct):
    """Formulas as nodes in order of evaluation. The parameters are the first nodes."""

    parameter_count: int
    node_count: int
    instructions: Table[Instruction]
    first_entry: Ints  # each node has an entry for each parameter that it depends on
    entry_parameter: Ints


class Model(Struct):
    """The terms of the likelihood are the rows, then Poisson constraints, then unit normal ones."""

    parameter_count: int
    row_count: int
    poisson_constraint_count: int
    term_count: int
    tape: Tape
    block_count: int
    blocks: Table[Block]
    samples: Table[Sample]
    variations: Table[Variation]
    curve_count: int
    curves: Table[InterpolationCurve]
    constraints: Table[Constraint]
    coefficients: Floats
    nominal: Floats
    first_cell_factor: Ints
    cell_factor_node: Ints
    sample_factor_node: Ints
    column_parameter: Ints
    max_column_count: int
    is_poisson: Ints  # for each term
    shared_count: int
    order: Ints  # shared parameters, then local ones row by row
    order_index: Ints  # the inverse of `order`
    local_row: Ints  # -1 for a shared parameter
    in_row_space: int  # whether Newton steps are solved over rows instead of shared parameters
    kink_count: int
    kinks: Ints  # parameters whose derivative is discontinuous at zero
    restart_count: int
    restarts: Table[Restart]
    peak_count: int
    peaks: Table[PeakGridPoint]


class Workspace(Struct):
    """One evaluation's inputs, intermediates and outputs. A thread needs its own."""

    point: Floats
    data: Floats  # for each term; NaN leaves a row out
    hooks: Ints
    hook_contexts: Ints
    penalty: float  # coefficient of the penalty on negative means: see terms.py
    has_soft_barriers: int  # whether the penalty also applies in bins with events
    multiplier: Floats  # Lagrange multiplier of mean >= 0, for each term
    penalty_scale: Floats  # in events: each mean's magnitude when its penalty was last active

    value: float
    gradient: Floats
    mean_curvature: Floats  # diagonal curvature from second derivatives of the means
    asymmetry: Floats  # derivative of the value in the even part of a parameter's variations
    mean: Floats
    term_derivative: Floats  # of each term with respect to its mean
    weight: Floats  # second derivative of each term with respect to its mean
    magnitude: Floats  # of each Poisson mean: see `compute_magnitudes`
    jacobian: Floats
    local_derivative: Floats  # of its row's mean, for each local parameter

    node_value: Floats
    entry_derivative: Floats
    entry_second_derivative: Floats
    entry_index: Ints
    cell_scale: Floats
    cell_yield: Floats
    cell_zero_count: Floats  # how many of the cell's factors are zero
    partial_scale: Floats  # the cell's scale and yield without its zero factors, if it has any
    partial_yield: Floats
    log_derivative: Floats
    log_second_derivative: Floats
    column_index: Ints
    position: Floats
    even: Floats
    even_derivative: Floats
    even_second_derivative: Floats
    even_adjoint: Floats
    column_curvature: Floats
    column_asymmetry: Floats
    column_sum: Floats
    hook_output: Floats


def allocate_workspace(model: Model) -> Workspace:
    blocks, variations = np.asarray(model.blocks), np.asarray(model.variations)
    external_row_counts = blocks["row_count"][blocks["kind"] == EXTERNAL]
    max_hook_row_count = int(external_row_counts.max(initial=2))
    sizes = {
        "point gradient mean_curvature asymmetry": model.parameter_count,
        "local_derivative entry_index column_index": model.parameter_count,
        "data multiplier penalty_scale": model.term_count,
        "mean magnitude term_derivative weight": model.term_count,
        "hooks hook_contexts": len(external_row_counts),
        "jacobian": (blocks["row_count"] * blocks["column_count"]).sum(),
        "node_value": model.tape.node_count,
        "entry_derivative entry_second_derivative": len(model.tape.entry_parameter),
        "cell_scale cell_yield cell_zero_count partial_scale partial_yield": len(model.nominal),
        "log_derivative log_second_derivative": (
            variations["derivative_offset"] + variations["column_count"]
        ).max(initial=0),
        "position column_curvature column_asymmetry column_sum": model.max_column_count,
        "even even_derivative": model.max_column_count * model.curve_count,
        "even_second_derivative even_adjoint": model.max_column_count * model.curve_count,
        "hook_output": 1 + max_hook_row_count + max_hook_row_count**2,
    }
    return Workspace(penalty=0.0, has_soft_barriers=0, value=0.0, **allocate_zero_arrays(sizes))


def allocate_zero_arrays(sizes: dict[str, int]) -> dict[str, Any]:
    """Return zero arrays by name. Each key of `sizes` is a space-separated group of names."""
    return {name: np.zeros(size) for names, size in sizes.items() for name in names.split()}
