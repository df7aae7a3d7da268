"""Finds the parameters in which a formula density is not monotonic. They get restarts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from specmodel.compiler.peaks import find_peak_positions
from specmodel.compiler.tape import TapeBuilder
from specmodel.expressions import Operation, parse_formula, quote
from specmodel.expressions.intervals import UNBOUNDED, Interval, bound_values
from specmodel.spec.channels import Channel
from specmodel.spec.densities import FormulaDensity
from specmodel.spec.parameters import Parameter


class Dependence(NamedTuple):
    """How a subexpression depends on the parameters, which are given by index."""

    bounds: Interval
    parameters: frozenset[int] = frozenset()
    nonlinear: frozenset[int] = frozenset()
    non_monotonic: frozenset[int] = frozenset()
    has_observable: bool = False


def find_non_monotonic_parameters(
    tape: TapeBuilder, channels: Mapping[str, Channel], parameters: Sequence[Parameter]
) -> set[int]:
    """Return their indices for unbinned channels. A formula of a peak has its own search."""
    indices: set[int] = set()
    for channel in (channel for channel in channels.values() if channel.is_unbinned):
        densities = [sample.density for sample in channel.samples.values() if sample.density]
        for _, part in (item for density in densities for item in density.iter_components()):
            if isinstance(part, FormulaDensity) and not find_peak_positions(part, channel):
                indices |= _analyze_formula(part.formula, tape, channel, parameters).non_monotonic
    return {index for index in indices if not parameters[index].fixed}


def _analyze_formula(
    formula: str | float, tape: TapeBuilder, channel: Channel, parameters: Sequence[Parameter]
) -> Dependence:
    def analyze_name(name: str) -> Dependence:
        if observable := channel.observables.get(name):
            return Dependence((observable.min, observable.max), has_observable=True)
        nodes = tape.lower_formula(quote(name)).nodes
        bounds = parameters[tape.index[name]].range if name in tape.index else UNBOUNDED
        return Dependence(bounds, frozenset().union(*(tape.dependencies[n] for n in nodes)))

    return parse_formula(formula).fold_tree(
        lambda value: Dependence(bound_values(value)), analyze_name, _analyze_operation
    )


def _analyze_operation(operation: Operation, *operands: Dependence) -> Dependence:
    left, right = operands[0], operands[-1]
    used, shared = left.parameters | right.parameters, left.parameters & right.parameters
    nonlinear = left.nonlinear | right.nonlinear
    if operation.name == "mul":
        nonlinear |= shared
    elif operation.name == "div":
        nonlinear |= right.parameters
    elif operation.name not in ("add", "sub", "neg"):
        nonlinear = used
    non_monotonic = left.non_monotonic | right.non_monotonic
    if operation.name in ("mul", "div") and left.has_observable != right.has_observable:
        shared -= left.nonlinear | right.nonlinear  # a normalization, as in exp(-t/tau)/tau
    if len(operands) == 2:
        non_monotonic |= shared & nonlinear
    is_even = operation.name in ("abs", "cosh") or (
        operation.name == "pow" and right.bounds[0] % 2 == 0
    )
    if is_even and left.bounds[0] < 0 < left.bounds[1]:
        non_monotonic |= left.parameters
    bounds = operation.bound_result(*(operand.bounds for operand in operands))
    has_observable = left.has_observable or right.has_observable
    return Dependence(bounds, used, nonlinear, non_monotonic, has_observable)
