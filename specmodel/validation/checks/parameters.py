"""Checks of each parameter's value, range, constraint and prior."""

import math
from collections.abc import Iterator

from specmodel._utils.findings import Finding, JsonPath, create_finding, format_number, format_repr
from specmodel.expressions import parse_formula, quote
from specmodel.spec.parameters import Parameter, PoissonConstraint
from specmodel.spec.priors import FormulaPrior
from specmodel.validation.checks.validation_context import ValidationContext

_SUPPORT = {
    "loguniform": (0.0, math.inf),
    "lognormal": (0.0, math.inf),
    "gamma": (0.0, math.inf),
    "beta": (0.0, 1.0),
}


def format_interval(bounds: tuple[float, float]) -> str:
    return f"[{format_number(bounds[0])}, {format_number(bounds[1])}]"


def _iter_declared_parameters(context: ValidationContext) -> Iterator[tuple[str, Parameter]]:
    """Yield each declared parameter. A per-bin entry includes its modifier's defaults."""
    for name in context.spec.parameters:
        set_name = name.rpartition("[")[0]
        if name in context.per_bin_names or not (
            set_name in context.bin_set_uses or set_name in context.repaired_names
        ):
            yield name, context.parameters[name]


def check_ranges(context: ValidationContext) -> Iterator[Finding]:
    for name, parameter in _iter_declared_parameters(context):
        path = ("parameters", name)
        if math.isnan(parameter.start) and path not in context.invalid_parts:
            yield create_finding(
                "missing-value", (*path, "value"), "it has no 'value'; give a start value."
            )
        yield from _check_range(path, parameter)


def _check_range(path: JsonPath, parameter: Parameter) -> Iterator[Finding]:
    (lower, upper), start, constraint = parameter.range, parameter.start, parameter.measurement
    range_text = format_interval(parameter.range)
    if lower > upper:
        message = f"the range {range_text} is reversed; put the lower bound first."
        yield create_finding("empty-range", (*path, "min"), message)
    elif lower == upper and not parameter.fixed:
        message = f"the range {range_text} has zero width; widen it, or set 'fixed' to true."
        yield create_finding("empty-range", (*path, "min"), message)
    elif start < lower or start > upper:
        message = (
            f"the start value {format_number(start)} is outside the range {range_text}; change "
            "either."
        )
        yield create_finding("out-of-range", (*path, "value"), message)
    if constraint and not (math.isfinite(constraint.center) and 1e-150 < constraint.width < 1e150):
        message = f"the constraint's width, {constraint.width:g}, is too large or small; rescale."
        yield create_finding("out-of-range", (*path, "constraint"), message)
    elif isinstance(constraint, PoissonConstraint):
        max_value = start if parameter.fixed else upper
        if start < 0 or (max_value <= 0 and constraint.observed > 0):
            message = (
                f"a Poisson constraint needs a positive parameter, not {format_number(start)}."
            )
            yield create_finding("out-of-range", (*path, "value"), message)


def check_priors(context: ValidationContext) -> Iterator[Finding]:
    for name, parameter in _iter_declared_parameters(context):
        prior, path = parameter.prior, ("parameters", name, "prior")
        if isinstance(prior, FormulaPrior):
            yield from _check_formula_prior((*path, "formula"), prior.formula, name, parameter)
        elif prior is not None:
            lower, upper = _SUPPORT.get(prior.type, (-math.inf, math.inf))
            lower = lower if (limit := getattr(prior, "min", None)) is None else limit
            upper = upper if (limit := getattr(prior, "max", None)) is None else limit
            summary = f"the {prior.type} prior covers {format_interval((lower, upper))}"
            if lower >= upper:
                yield create_finding(
                    "empty-range", path, f"{summary}; its 'min' must be below its 'max'."
                )
            elif lower >= parameter.range[1] or upper <= parameter.range[0]:
                outside = f"outside the range {format_interval(parameter.range)}"
                yield create_finding(
                    "empty-range", path, f"{summary}, which is {outside}; change either."
                )


def _check_formula_prior(
    path: JsonPath, text: str, name: str, parameter: Parameter
) -> Iterator[Finding]:
    formula = parse_formula(text)
    if other_names := [used_name for used_name in formula.names if used_name != name]:
        message = f"the prior uses {format_repr(other_names[0])}, but may use only {quote(name)}."
        yield create_finding("undeclared-name", path, message)
    elif (density := formula.evaluate({name: parameter.start})) < 0:
        message = f"the prior is {density:g} at the start value; a density cannot be negative."
        yield create_finding("out-of-range", path, message)
