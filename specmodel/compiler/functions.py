"""Lowers a user's objective to an external block whose means are its parameters."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.compiler.builder import ModelBuilder
from specmodel.compiler.function_declarations import FunctionDeclaration
from specmodel.compiler.tape import Product
from specmodel.errors import UsageError
from specmodel.kernels.model import layout
from specmodel.likelihood.finite_differences import Expansion
from specmodel.likelihood.function_objective import compute_nll, format_point
from specmodel.likelihood.function_term import FunctionTerm
from specmodel.likelihood.terms import Term
from specmodel.spec.parameters import Parameter

CALIBRATION_GROWTH_COUNT = 15  # factors of 100 by which the first step may grow
CONVEXITY_PROBE_COUNT = 24
MAX_GRADIENT_ERROR = 0.01


def lower_function(
    builder: ModelBuilder, declaration: FunctionDeclaration, parameters: Sequence[Parameter]
) -> FunctionTerm:
    """`parameters` are all those of the likelihood."""
    name, objective, data = declaration
    indices = [builder.tape.index[parameter] for parameter in objective.names]
    sample = builder.create_sample([Product(1.0, (index,)) for index in indices])
    size = len(indices)
    rows = builder.add_block(layout.EXTERNAL, [Term.EXTERNAL] * size, [math.nan] * size, [sample])
    term_parameters = [parameters[index] for index in indices]
    start = np.array([parameter.start for parameter in term_parameters])
    lower, upper = np.array([parameter.range for parameter in term_parameters]).T
    steps = (1e-2 * np.where(start == 0, 1.0, np.abs(start))).tolist()
    term = FunctionTerm(name, objective, objective, data, np.array(indices), rows, steps)
    floating = [index for index, parameter in enumerate(term_parameters) if not parameter.fixed]
    try:
        with np.errstate(all="ignore"):
            expansion = term.expand(objective, start, (lower, upper))
            if expansion.value < math.inf:
                term = replace(term, first_steps=_calibrate_steps(expansion, floating))
                _check_gradient(term, expansion, floating)
    except UsageError:
        raise
    except Exception:  # the first analysis raises it, unless `with_data` removes its cause
        pass
    return term


def is_convex_along(term: FunctionTerm, start: Floats, index: int, probes: Sequence[float]) -> bool:
    """Whether the term is convex, and not constant, in parameter `index` among `probes`."""
    origin, values = start.item(index), []
    grid = np.linspace(min(origin, *probes), max(origin, *probes), CONVEXITY_PROBE_COUNT)
    positions, point = np.unique([*grid, *probes]), start.copy()
    with suppress(Exception), np.errstate(all="ignore"):  # the search raises it later
        for point[index] in positions:
            values.append(compute_nll(term.objective, point[term.indices]))
        finite_indices = np.flatnonzero(np.isfinite(values))
        if len(finite_indices) < 3 or (np.diff(finite_indices) > 1).any():
            return False
        x, y = positions[finite_indices], np.array(values)[finite_indices]
        chords = y[:-2] + (y[2:] - y[:-2]) * (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
        return bool(np.ptp(y) > 0 and (y[1:-1] <= chords + 1e-12 * np.abs(y).max()).all())
    return False


def _calibrate_steps(expansion: Expansion, floating: list[int]) -> list[float]:
    steps = list(expansion.first_steps)
    for index in floating:
        stencil = expansion.adapt_axis(index, CALIBRATION_GROWTH_COUNT)
        if stencil.first or stencil.second:
            steps[index] = abs(stencil.step)
    return steps


def _check_gradient(term: FunctionTerm, at_start: Expansion, floating: list[int]) -> None:
    """Compare the user's gradient with finite differences, away from the start's symmetries."""
    if at_start.gradient_function is None:
        return
    point, (lower, upper) = at_start.point.copy(), at_start.bounds
    for index in floating:
        below, above = point[index] - lower[index], upper[index] - point[index]
        distance = min((7 + index % 5) * term.first_steps[index], max(below, above) / 3)
        point[index] += distance if above >= below else -distance
    expansion = term.expand(term.objective, point, at_start.bounds)
    if expansion.value == math.inf:
        return
    gradient = expansion.compute_gradient(np.array(floating))
    for index in floating:
        stencil = expansion.adapt_axis(index)
        tolerance = MAX_GRADIENT_ERROR * abs(stencil.first) + 10 * stencil.higher + 1e-5
        if stencil.is_quadratic and abs(gradient[index] * stencil.step - stencil.first) > tolerance:
            names = term.objective.names
            raise UsageError(
                f"'gradient' gives {gradient[index]:.6g} for {names[index]!r} at "
                f"{format_point(names, point)}, but differences of 'nll' give "
                f"{stencil.first / stencil.step:.6g}. Correct it, or leave it out."
            )
