"""Compiles a spec to a likelihood. Entries are sorted by name, so file order has no effect."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from specmodel._utils.memory import pause_garbage_collection
from specmodel.compiler.auxiliary import (
    DirectMeasurement,
    lower_auxiliary,
    lower_direct_measurement,
)
from specmodel.compiler.builder import ModelBuilder
from specmodel.compiler.channels import iter_out_of_range_warnings, lower_binned_channel
from specmodel.compiler.function_declarations import FunctionDeclaration
from specmodel.compiler.functions import is_convex_along, lower_function
from specmodel.compiler.non_monotonic import find_non_monotonic_parameters
from specmodel.compiler.peaks import add_formula_peaks
from specmodel.compiler.phases import build_phase_graph
from specmodel.compiler.sums import LikelihoodOrigin
from specmodel.compiler.tape import TapeBuilder
from specmodel.errors import UsageError
from specmodel.kernels.model import layout
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.engine import Engine
from specmodel.likelihood.function_term import FunctionTerm
from specmodel.likelihood.structure import ParameterInfo, Structure
from specmodel.likelihood.terms import MeasurementTerms, TermData
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.digest import digest
from specmodel.spec.model import Spec
from specmodel.spec.parameters import Constraint, Parameter
from specmodel.validation.checks import require_valid
from specmodel.validation.checks.unused_events import reject_unused_lists
lazy from specmodel.compiler.densities import DensityChannel

GRID_START_COUNT = 7


@pause_garbage_collection()
def compile(spec: Spec) -> Likelihood:
    """The likelihood of a spec, with its observed data.

    Args:
        spec: The result of `load`.
    """
    if not isinstance(spec, Spec):
        raise UsageError(f"compile takes the result of specmodel.load, not {type(spec).__name__}")
    require_valid(spec)
    reject_unused_lists(spec)
    return lower_model(spec, {}, ())


def lower_model(
    spec: Spec, overrides: Mapping[str, Parameter], declarations: Sequence[FunctionDeclaration]
) -> Likelihood:
    """Lower a checked spec and users' functions. `overrides` replace or add parameters."""
    per_bin = build_bin_parameters(spec)
    components = per_bin.parameters
    declared = {k: v for k, v in sorted(spec.parameters.items()) if k not in components}
    parameters = declared | dict(sorted(components.items(), key=_get_bin_sort_key))
    parameters |= overrides
    starts = [parameter.start for parameter in parameters.values()]
    builder = ModelBuilder(TapeBuilder(list(parameters), starts, spec.definitions))

    bin_names: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for (channel_name, name), names in per_bin.components.items():
        bin_names[channel_name][name] = names
    ranges = [parameter.range for parameter in parameters.values()]
    parameter_list, external, channels = list(parameters.values()), [], {}  # type: ignore[var-annotated]
    for name, channel in sorted(spec.channels.items()):
        if any(sample.density for sample in channel.samples.values()):
            densities = DensityChannel(builder, name, channel, parameter_list, bin_names[name])
            channels[name] = densities.lower_channel(external)
        else:
            channels[name] = lower_binned_channel(builder, channel, bin_names[name], ranges)
    lowered = {
        name: lower_auxiliary(builder, name, measurement)
        for name, measurement in sorted(spec.auxiliary.items())
    }
    functions = [
        lower_function(builder, declaration, parameter_list) for declaration in declarations
    ]
    auxiliary = {
        name: measurement
        for name, measurement in lowered.items()
        if isinstance(measurement, MeasurementTerms)
    }
    constraints: dict[str, MeasurementTerms] = {}
    direct_measurements = [
        (measurement, auxiliary)
        for measurement in lowered.values()
        if isinstance(measurement, DirectMeasurement)
    ]
    direct_measurements += [
        (DirectMeasurement(index, parameter.measurement, name), constraints)
        for index, (name, parameter) in enumerate(parameters.items())
        if parameter.measurement
    ]
    constraint_by_index: dict[int, Constraint] = {}
    for direct, destination in sorted(
        direct_measurements, key=lambda entry: entry[0].constraint.type != "poisson"
    ):
        destination[direct.name] = lower_direct_measurement(builder, direct)
        constraint_by_index[direct.parameter] = direct.constraint

    add_formula_peaks(builder, parameter_list)
    builder.tape.nonlinear |= find_non_monotonic_parameters(
        builder.tape, spec.channels, parameter_list
    )
    for index in sorted(builder.tape.nonlinear):
        builder.restarts += _iter_restarts(
            index, parameter_list[index], constraint_by_index.get(index)
        )
    if functions:
        builder.restarts += _find_function_restarts(
            builder, functions, parameter_list, constraint_by_index
        )
    structure = Structure(
        name=spec.name,
        parameters={
            name: _create_parameter_info(
                parameter, constraint_by_index.get(index), name in components
            )
            for index, (name, parameter) in enumerate(parameters.items())
        },
        index=builder.tape.index,
        poi=spec.poi,
        channels=channels,
        auxiliary=dict(sorted(auxiliary.items())),
        constraints=constraints,
        constraint_scales={
            name: getattr(parameters[name].measurement, "scale", 1.0) for name in constraints
        },
        kinds=np.array(builder.kinds, dtype=np.int64),
        constant=builder.constant,
        hypotheses=spec.hypotheses,
        analyses=spec.analyses,
        warnings=(*spec.source.warnings, *iter_out_of_range_warnings(spec.channels)),
        impossible_counts=spec.source.impossible_counts,
        input_files=spec.source.inputs,
        locate=spec.source.get_pointer,
        find_digest=lambda: digest(spec),
        origin=LikelihoodOrigin(spec, parameters, lower_model),
        phases=build_phase_graph(builder.tape, spec.channels),
    )
    lower, upper = np.array(ranges).reshape(-1, 2).T
    return Likelihood(
        structure=structure,
        engine=Engine(builder.build()),
        data=TermData(np.array(builder.data, dtype=float), tuple(external), tuple(functions)),
        start=np.array(starts, dtype=float),
        lower=lower.copy(),
        upper=upper.copy(),
        fixed=np.array([parameter.fixed for parameter in parameter_list], dtype=bool),
    )


def _get_bin_sort_key(item: tuple[str, Parameter]) -> tuple[str, int]:
    name, _, index = item[0].rpartition("[")
    return name, int(index[:-1])


def _create_parameter_info(
    parameter: Parameter, constraint: Constraint | None, per_bin: bool
) -> ParameterInfo:
    center, width = (constraint.center, constraint.width) if constraint else (None, None)
    return ParameterInfo(center, width, per_bin, parameter.group, parameter.prior)


def _find_function_restarts(
    builder: ModelBuilder,
    functions: Sequence[FunctionTerm],
    parameters: Sequence[Parameter],
    constraint_by_index: Mapping[int, Constraint],
) -> Iterator[layout.Restart]:
    """Yield restarts; where the functions test as convex, only for negative curvature."""
    start = np.array([parameter.start for parameter in parameters])
    used_indices = {index for term in functions for index in term.indices.tolist()}
    for index in sorted(used_indices - builder.tape.nonlinear):
        restarts = list(_iter_restarts(index, parameters[index], constraint_by_index.get(index)))
        lower, upper = parameters[index].range
        probes = [min(max(restart.value, lower), upper) for restart in restarts]
        terms = (term for term in functions if index in term.indices)
        if parameters[index].fixed or all(is_convex_along(t, start, index, probes) for t in terms):
            restarts = [
                restart._replace(max_curvature=min(restart.max_curvature, 0.0))
                for restart in restarts
            ]
        yield from restarts


def _iter_restarts(
    index: int, parameter: Parameter, constraint: Constraint | None
) -> Iterator[layout.Restart]:
    """Yield the global search's restarts for a parameter that a formula uses nonlinearly."""
    if constraint:
        # A constrained parameter has one minimum, unless the formula adds negative curvature.
        yield layout.Restart(index, 2 * constraint.center, 1.0, -0.1 / constraint.width**2)
        values = constraint.center + constraint.width * np.array([-1.0, 1.0])
        yield from (layout.Restart(index, v, 0.0, -0.1 / constraint.width**2) for v in values)
        return
    yield layout.Restart(index, 0.0, 1.0, math.inf)
    lower, upper = parameter.range
    if math.isfinite(upper - lower):
        values = lower + (upper - lower) * (np.arange(GRID_START_COUNT) + 0.5) / GRID_START_COUNT
    else:
        steps = (abs(parameter.start) or 1.0) * np.array([0.1, 1.0, 4.0, 20.0])
        origin = lower if math.isfinite(lower) else upper if math.isfinite(upper) else 0.0
        values = np.concatenate([origin + steps, origin - steps])
    yield from (layout.Restart(index, value, 0.0, math.inf) for value in values)
