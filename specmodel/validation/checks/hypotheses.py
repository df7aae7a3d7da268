"""Checks of the parameters of interest and of the hypotheses."""

from collections.abc import Iterator, Mapping
from typing import Any

from specmodel._utils.findings import Finding, JsonPath, create_finding, format_number, format_repr
from specmodel.validation.checks import names
from specmodel.validation.checks.parameters import format_interval
from specmodel.validation.checks.validation_context import ValidationContext


def check_pois(context: ValidationContext) -> Iterator[Finding]:
    seen = set()
    for index, name in enumerate(context.spec.poi):
        if name in seen:
            yield create_finding(
                "duplicate-name", ("poi", index), f"'poi' lists {format_repr(name)} twice."
            )
        else:
            for finding in names.check_parameter_declared(context, ("poi", index), name):
                yield finding._replace(message=f"the parameter of interest {finding.message}")
        seen.add(name)


def check_hypotheses(context: ValidationContext) -> Iterator[Finding]:
    for name, hypothesis in context.spec.hypotheses.items():
        yield from check_fixed_values(context, ("hypotheses", name, "fix"), hypothesis.fix)


def check_fixed_values(
    context: ValidationContext, path: JsonPath, values: Mapping[str, Any]
) -> Iterator[Finding]:
    """Check that each key of `values` is a parameter, and that its value is within its range."""
    for name, value in values.items():
        yield from names.check_parameter_declared(context, (*path, name), name)
        if name in context.parameters and isinstance(value, int | float):
            lower, upper = bounds = context.parameters[name].range
            if lower <= upper and not lower <= value <= upper:
                problem = (
                    f"{format_repr(name)} = {format_number(value)} "
                    f"is outside its range {format_interval(bounds)}"
                )
                yield create_finding("out-of-range", (*path, name), f"{problem}; change either.")
