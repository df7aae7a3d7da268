"""Bounds on the values of a spec's formulas while the parameters stay in their ranges."""

from functools import cached_property

from specmodel.expressions import parse_formula
from specmodel.expressions.intervals import UNBOUNDED, Interval, bound_values
from specmodel.validation.checks.effects_recorder import Expression
from specmodel.validation.checks.validation_context import ValidationContext


class FormulaBounds:
    def __init__(self, context: ValidationContext) -> None:
        self.context = context

    @cached_property
    def by_name(self) -> dict[str, Interval]:
        by_name: dict[str, Interval] = {}
        for name, start in self.context.start_values.items():
            if ("parameters", name) in self.context.invalid_parts:
                by_name[name] = UNBOUNDED
            elif parameter := self.context.parameters.get(name):
                by_name[name] = bound_values(start) if parameter.fixed else parameter.range
            else:
                by_name[name] = parse_formula(self.context.spec.definitions[name]).bound(by_name)
        return by_name

    def bound_expression(self, value: Expression) -> Interval:
        return parse_formula(value).bound(self.by_name)
