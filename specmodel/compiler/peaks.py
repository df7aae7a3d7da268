"""Grids of a peak's position and width, over which the global search looks for the best peak."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from specmodel.compiler.builder import ModelBuilder
from specmodel.compiler.tape import Product, TapeBuilder
from specmodel.expressions import Operation, parse_formula, quote
from specmodel.kernels.model.layout import PeakGridPoint
from specmodel.kernels.model.operations import ADD, CONSTANT, SUB
from specmodel.spec.channels import Channel
from specmodel.spec.densities import FormulaDensity
from specmodel.spec.densities.base import BaseDensity, Curve
from specmodel.spec.events import Observable
from specmodel.spec.parameters import Parameter

# A peak between grid points still gives a local minimum at the nearest one, which is then refined.
GRID_SPACING = 1.2  # between positions, in units of the width
WIDTH_RATIO = 2.5  # between consecutive widths
MIN_RELATIVE_WIDTH = 1 / 400  # of the observable's range, unless the start is narrower
MAX_GRID_POINTS = 4000
FORMULA_POINT_COUNT = 200  # over the observable's range, where the width is not known
MIN_BIN_COUNT = 5


def add_density_peaks(
    builder: ModelBuilder,
    density: BaseDensity,
    channel: Channel,
    parameters: Sequence[Parameter],
    factors: Sequence[int],
) -> None:
    """Add a grid for each peak of `density`. `factors` are the nodes that multiply its yield."""
    tape, observables = builder.tape, channel.observables
    amplitude_parameter = next(
        (n for n in factors if n < tape.parameter_count and _is_free(parameters[n])), -1
    )
    for _, part in density.iter_components():
        if isinstance(part, Curve) and part.PEAK:
            formulas = [getattr(part, name) for name in part.PEAK]
            if observables.keys().isdisjoint(parse_formula(formulas[0]).names):
                observable = observables[part.observable or next(iter(observables))]
                is_width_constant = observables.keys().isdisjoint(parse_formula(formulas[1]).names)
                width = tape.lower_formula(formulas[1]) if is_width_constant else None
                _add_grid(
                    builder,
                    tape.lower_formula(formulas[0]),
                    width,
                    observable,
                    parameters,
                    amplitude_parameter,
                )
        elif isinstance(part, FormulaDensity):
            for observable_name, name in find_peak_positions(part, channel):
                position, observable = tape.lower_formula(quote(name)), observables[observable_name]
                _add_grid(builder, position, None, observable, parameters, amplitude_parameter)


def find_peak_positions(density: FormulaDensity, channel: Channel) -> list[tuple[str, str]]:
    """Return (observable, name) for each difference such as `x - m`, `x^2 - m^2` or in `log`."""
    pairs: list[tuple[str, str]] = []

    # A result is a name or a number with the functions applied to it, or else empty.
    def record_difference(
        operation: Operation, *operands: tuple[object, ...]
    ) -> tuple[object, ...]:
        left, right = operands[0], operands[-1]
        if not (left and right):
            return ()
        if operation.name == "sub" and left[1:] == right[1:]:
            pairs.extend([(str(left[0]), str(right[0])), (str(right[0]), str(left[0]))])
        if operation.name == "mul" and left == right:
            return (*left, (2.0,))
        if operation.name == "pow" and isinstance(right[0], float):
            return (*left, right)
        return (*left, operation.name) if operation.name in ("log", "log10", "sqrt") else ()

    formula = parse_formula(density.formula)
    formula.fold_tree(lambda value: (value,), lambda name: (name,), record_difference)
    names = set(formula.names) - channel.observables.keys()
    return [pair for pair in pairs if pair[0] in channel.observables and pair[1] in names]


def _is_free(parameter: Parameter) -> bool:
    return not (parameter.fixed or parameter.constraint)


def _find_free_parameters(
    tape: TapeBuilder, product: Product, parameters: Sequence[Parameter]
) -> list[int]:
    used = {i for node in product.nodes for i in tape.dependencies[node]}
    return [i for i in sorted(used) if _is_free(parameters[i])]


def _add_grid(
    builder: ModelBuilder,
    position: Product,
    width: Product | None,
    observable: Observable,
    parameters: Sequence[Parameter],
    amplitude_parameter: int,
) -> None:
    tape, span = builder.tape, observable.max - observable.min
    widths = (
        _list_widths(tape, width, span, parameters)
        if width
        else [(-1, 0.0, span / FORMULA_POINT_COUNT)]
    )
    for index in _find_free_parameters(tape, position, parameters):
        start, start_position = tape.start[index], tape.evaluate_product(position, {})
        # The smallest step that moves the position well beyond rounding, whatever the start value.
        for step in (abs(start) or 1e-24) * np.geomspace(1e-6, 1e42, 17):
            change = tape.evaluate_product(position, {index: start + step}) - start_position
            if not abs(change) < 1e-8 * (abs(start_position) + span):
                break
        derivative = change / step
        if not 0 < abs(derivative) < math.inf:
            continue
        ends = start + (np.array([observable.min, observable.max]) - start_position) / derivative
        low, high = np.sort(ends).clip(*parameters[index].range)
        peaks = []
        for width_parameter, value, peak_width in widths:
            step_count = min(
                math.ceil((high - low) * abs(derivative) / (GRID_SPACING * peak_width)),
                MAX_GRID_POINTS,
            )
            peaks += _create_scan(
                index,
                np.linspace(low, high, step_count + 1).tolist(),
                width_parameter,
                value,
                amplitude_parameter,
            )
        if len(peaks) > len(builder.peaks.get(index, ())):
            builder.peaks[index] = peaks


def _list_widths(
    tape: TapeBuilder, width: Product, span: float, parameters: Sequence[Parameter]
) -> list[tuple[int, float, float]]:
    """Return (width parameter or -1, parameter value, resulting width) for each width to try."""
    start_width = abs(tape.evaluate_product(width, {}))
    for index in _find_free_parameters(tape, width, parameters)[:1]:
        if (start := tape.start[index]) > 0:
            lower, upper = parameters[index].range
            lower = max(
                lower,
                start
                * np.clip(1.0, *(MIN_RELATIVE_WIDTH * span / start_width * np.array([0.01, 1]))),
            )
            upper = min(upper, start * np.clip(1.0, span / 8 / start_width, span / start_width))
            if lower > upper:  # its range allows no such width
                lower = upper = start
            step_count = math.ceil(math.log(upper / lower) / math.log(WIDTH_RATIO))
            values = np.geomspace(lower, upper, min(step_count, 12) + 1).tolist()
            widths = [abs(tape.evaluate_product(width, {index: value})) for value in values]
            return [(index, v, s) for v, s in zip(values, widths, strict=True) if s > 0]
    return [(-1, 0.0, start_width)]


def _create_scan(
    index: int,
    positions: Iterable[float],
    width_parameter: int,
    width: float,
    amplitude_parameter: int,
) -> list[PeakGridPoint]:
    *leading, last = (
        PeakGridPoint(index, position, width_parameter, width, amplitude_parameter, False)
        for position in positions
    )
    return [*leading, last._replace(is_scan_end=True)]


def add_formula_peaks(builder: ModelBuilder, parameters: Sequence[Parameter]) -> None:
    """Add a scan for each parameter that formulas subtract from many different constants."""
    tape, positions = builder.tape, defaultdict(set)
    instructions = tape.get_instructions() if tape.nonlinear else []
    for instruction in instructions:
        index, other = sorted((instruction.left, instruction.right))
        operand = (
            instructions[other - tape.parameter_count]
            if index < tape.parameter_count <= other
            else instruction
        )
        if instruction.operation in (ADD, SUB) and operand.operation == CONSTANT:
            positions[index].add(
                operand.constant if instruction.operation == SUB else -operand.constant
            )
    for index, constants in positions.items():
        if (
            len(constants) >= MIN_BIN_COUNT
            and index in tape.nonlinear
            and _is_free(parameters[index])
        ):
            values = np.unique(np.clip(list(constants), *parameters[index].range))
            values = values[:: math.ceil(len(values) / FORMULA_POINT_COUNT)].tolist()
            builder.peaks.setdefault(index, _create_scan(index, values, -1, 0.0, -1))
