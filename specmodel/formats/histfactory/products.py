"""Expands formulas into sums of products of parameters, the only form HistFactory supports."""

import math
from collections import defaultdict
from collections.abc import Mapping
from graphlib import TopologicalSorter

from specmodel._utils.findings import format_repr
from specmodel.expressions import Operation, parse_formula
from specmodel.formats.export import UnsupportedFeatureError
from specmodel.spec.parameters import Parameter

MAX_TERM_COUNT = 1000

#: The coefficient of each product; the empty product is the constant.
ProductTerms = dict[tuple[str, ...], float]


def _create_constant(value: float) -> ProductTerms:
    return {(): value}


class ProductExpander:
    def __init__(
        self, parameters: Mapping[str, Parameter], definitions: Mapping[str, str | float]
    ) -> None:
        self.parameters = parameters
        self.expanded_definitions: dict[str, ProductTerms | None] = {}
        dependencies = {name: parse_formula(formula).names for name, formula in definitions.items()}
        for name in TopologicalSorter(dependencies).static_order():
            if name in definitions:
                self.expanded_definitions[name] = self._try_expand(definitions[name])

    def expand_formula(self, formula: str | float) -> ProductTerms:
        if not isinstance(formula, str):
            return _create_constant(formula)
        if (terms := self._try_expand(formula)) is None:
            raise UnsupportedFeatureError(
                f"the formula {format_repr(formula)}, which is not a sum of products of different "
                "parameters; HS3 can"
            )
        return terms

    def multiply_terms(self, left: ProductTerms, right: ProductTerms) -> ProductTerms:
        if (product := self._try_multiply(left, right)) is None:
            raise UnsupportedFeatureError("a parameter that multiplies a sample twice; HS3 can")
        return product

    def _try_expand(self, formula: str | float) -> ProductTerms | None:
        return parse_formula(formula).fold_tree(
            _create_constant, self._expand_name, self._apply_operation
        )

    def _expand_name(self, name: str) -> ProductTerms | None:
        return self.expanded_definitions.get(name, {(name,): 1.0})

    def _apply_operation(
        self, operation: Operation, *operands: ProductTerms | None
    ) -> ProductTerms | None:
        left, right = operands[0], operands[-1]
        if left is None or right is None:
            return None
        if operation.name == "mul":
            return self._try_multiply(left, right)
        if operation.name in ("add", "sub", "neg"):
            total = defaultdict(float, left if operation.arity == 2 else {})
            for names, coefficient in right.items():
                total[names] += coefficient if operation.name == "add" else -coefficient
            return dict(total)
        values = self.evaluate_constant(left), self.evaluate_constant(right)
        if operation.name == "div" and values[1]:
            return self._try_multiply(left, {(): 1 / values[1]})
        if values[0] is None or values[1] is None:
            return None
        return {(): operation.evaluate_point(*(values[0], values[1])[: operation.arity])}

    def _try_multiply(self, left: ProductTerms, right: ProductTerms) -> ProductTerms | None:
        if len(left) * len(right) > max(MAX_TERM_COUNT, len(left), len(right)):
            return None
        product: ProductTerms = defaultdict(float)
        for first, a in left.items():
            for second, b in right.items():
                if (
                    repeated := self.evaluate_constant({tuple(set(first) & set(second)): a * b})
                ) is None:
                    return None
                product[tuple(sorted({*first, *second}))] += repeated
        return dict(product)

    def evaluate_constant(self, terms: ProductTerms) -> float | None:
        """Return the value of `terms` if all its parameters are fixed, else None."""
        if not all(self.parameters[name].fixed for names in terms for name in names):
            return None
        initial_values = ([self.parameters[name].start for name in names] for names in terms)
        return sum(
            c * math.prod(values) for c, values in zip(terms.values(), initial_values, strict=True)
        )
