"""Sums of likelihoods that share parameters by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from specmodel.compiler.function_declarations import (
    FunctionDeclaration,
    FunctionSettings,
    check_parameters,
    declare_objective,
)
from specmodel.errors import UsageError
from specmodel.likelihood.compiled import MISSING_ORIGIN_MESSAGE, Likelihood
from specmodel.spec.model import Spec
from specmodel.spec.parameters import Parameter

type LoweringFunction = Callable[
    [Spec, Mapping[str, Parameter], Sequence[FunctionDeclaration]], Likelihood
]


@dataclass(frozen=True)
class LikelihoodOrigin:
    """What a likelihood was compiled from, since a sum is compiled anew."""

    spec: Spec
    parameters: Mapping[str, Parameter]
    lower: LoweringFunction

    def add(self, left: Any, right: Any) -> Likelihood:
        """One operand may be a user's `Objective`."""
        first, second = (convert_objective(self.lower, operand) for operand in (left, right))
        if _has_spec(second):
            if _has_spec(first):
                raise UsageError(
                    "two compiled likelihoods cannot be added; join their specs with "
                    "specmodel.combine, and compile the result."
                )
            first, second = second, first
        return _add_likelihoods(self.lower, first, second)


def convert_objective(lower: LoweringFunction, objective: Any) -> Likelihood:
    if isinstance(objective, Likelihood):
        return objective
    return compile_function(lower, *declare_objective(objective))


def compile_function(
    lower: LoweringFunction, declaration: FunctionDeclaration, settings: FunctionSettings
) -> Likelihood:
    likelihood = lower(Spec.model_construct(specmodel=1), settings.parameters, [declaration])
    structure = replace(likelihood.structure, poi=settings.poi, hypotheses=settings.hypotheses)
    return replace(likelihood, structure=structure)


def _has_spec(likelihood: Likelihood) -> bool:
    return bool(likelihood.structure.channels or likelihood.structure.auxiliary) or (
        not likelihood.data.functions
    )


def _add_likelihoods(lower: LoweringFunction, first: Likelihood, second: Likelihood) -> Likelihood:
    """`second` has no spec. Both keep their data, masks, ranges and fixed parameters."""
    spec, parameters = _get_origin(first).spec, _get_parameters(first)
    for name, parameter in _get_parameters(second).items():
        if name in spec.definitions:
            raise UsageError(
                f"the added term has a parameter {name!r}, which is a definition in the spec; "
                "compute it from the spec's parameters, or rename it."
            )
        if name in parameters:
            parameter = _merge_parameter(name, parameters[name], parameter)
        parameters[name] = parameter
    check_parameters({name: parameters[name] for name in second.names})
    hypotheses = dict(first.structure.hypotheses)
    for name, hypothesis in second.structure.hypotheses.items():
        if hypotheses.setdefault(name, hypothesis) != hypothesis:
            raise UsageError(f"both terms have a hypothesis {name!r}, and they differ; rename one.")
    terms = [*first.data.functions, *second.data.functions]
    used_names = {*first.structure.channels, *first.structure.auxiliary, *parameters}
    declarations = []
    for term in terms:
        used_names.add(
            name := next(n for n in _iter_candidate_names(term.name) if n not in used_names)
        )
        declarations.append(FunctionDeclaration(name, term.objective, term.data))
    total = lower(spec, parameters, declarations)
    poi = tuple(dict.fromkeys(first.structure.poi + second.structure.poi))
    total = replace(total, structure=replace(total.structure, poi=poi, hypotheses=hypotheses))
    functions = tuple(
        replace(lowered, generator=term.generator)
        for lowered, term in zip(total.data.functions, terms, strict=True)
    )
    total = total.with_terms(replace(total.data, functions=functions))
    dataset = first.without_masks().get_dataset()
    dataset.functions.clear()
    for name, value in second.get_dataset().constraints.items():
        if dataset.constraints.setdefault(name, value) != value:
            raise UsageError(
                f"both terms constrain {name!r}, with the measured values "
                f"{dataset.constraints[name]:g} and {value:g}; keep one of the constraints."
            )
    total = total.with_masked(first.masked_channels).with_data(dataset)
    return replace(total, data_warnings=first.data_warnings + second.data_warnings)


def _get_origin(likelihood: Likelihood) -> LikelihoodOrigin:
    if not isinstance(origin := likelihood.structure.origin, LikelihoodOrigin):
        raise UsageError(MISSING_ORIGIN_MESSAGE)
    return origin


def _get_parameters(likelihood: Likelihood) -> dict[str, Parameter]:
    """Return the declared parameters, with the changes of `with_fixed` and `with_range`."""
    parameters = dict(_get_origin(likelihood).parameters)
    columns = (likelihood.start, likelihood.lower, likelihood.upper, likelihood.fixed)
    for name, *state in zip(likelihood.names, *(array.tolist() for array in columns), strict=True):
        if state != [parameters[name].start, *parameters[name].range, parameters[name].fixed]:
            parameters[name] = _update_parameter(parameters[name], *state)
    return parameters


def _update_parameter(
    parameter: Parameter, value: float, lower: float, upper: float, is_fixed: bool
) -> Parameter:
    bounds = {
        key: bound if np.isfinite(bound) else None
        for key, bound in (("min", lower), ("max", upper))
    }
    return parameter.model_copy(update={"value": value, "fixed": is_fixed, **bounds})


def _merge_parameter(name: str, first: Parameter, second: Parameter) -> Parameter:
    """Intersect the ranges. A fixed value takes precedence; otherwise `first` sets the start."""
    lower, upper = max(first.range[0], second.range[0]), min(first.range[1], second.range[1])
    if lower > upper:
        raise UsageError(
            f"the terms give {name!r} the ranges {list(first.range)} and {list(second.range)}, "
            "which do not overlap; change either."
        )
    if first.fixed and second.fixed and first.start != second.start:
        raise UsageError(
            f"the terms fix {name!r} at {first.start:g} and at {second.start:g}; change either."
        )
    for key in ("measurement", "prior", "group"):
        values = getattr(first, key), getattr(second, key)
        if None not in values and values[0] != values[1]:
            noun = "constraint" if key == "measurement" else key
            raise UsageError(f"the terms give {name!r} different {noun}s; declare it in one only.")
    merged = first.model_copy(
        update={
            key: getattr(first, key) or getattr(second, key)
            for key in ("constraint", "prior", "group")
        }
    )
    is_fixed, value = first.fixed or second.fixed, (second if second.fixed else first).start
    value = value if is_fixed else min(max(value, lower), upper)
    return _update_parameter(merged, value, lower, upper, is_fixed)


def _iter_candidate_names(name: str) -> Iterator[str]:
    yield name
    stem, _, suffix = name.rpartition("_")
    yield from (f"{stem if stem and suffix.isdecimal() else name}_{number}" for number in count(2))
