"""Separates the exponential factors of an expression, so that it can be scaled without overflow.

exp(-x**2) underflows for x > 28, although its ratio to its integral over [30, 31] is ordinary.
Written as a sum of `coefficient * exp(exponent)`, a shape takes a scale factor in its exponents.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from specmodel.expressions.graph import Symbol, Value, apply_operation, fold_graph
from specmodel.expressions.graph_bounds import GraphBounds

#: A sum with more terms is kept whole, which keeps the work linear in the size of the graph.
MAX_TERM_COUNT = 16
#: Beyond this, an exponential in a denominator exceeds any other term by all significant digits.
DOMINANT_EXPONENT = 200.0
#: Integer powers up to this one are left to multiplication.
MAX_PLAIN_POWER = 16


class Term(NamedTuple):
    """coefficient * exp(exponent)."""

    coefficient: Value
    exponent: Value = 0.0


def split_exponentials(
    root: Value, is_non_negative: Callable[[Value], bool], bounds: GraphBounds
) -> list[Term]:
    """Terms whose sum is `root`. Parts with no exponential factor are kept as they are.

    A power counts as an exponential if `is_non_negative` holds for its base. A divisor is kept
    whole if `bounds` show that it cannot overflow.
    """

    def split_node(node: Value, operands: list[list[Term]]) -> list[Term]:
        if not isinstance(node, Symbol):
            return [Term(node)]
        if node.operation == "exp":
            return [Term(1.0, node.operands[0])]
        if node.operation == "pow" and not _is_plain_power(node.operands[1]):
            base, exponent = node.operands
            if is_non_negative(base):
                return [Term(1.0, exponent * apply_operation("log", base))]
        terms = _combine_terms(node, operands, bounds) if any(map(has_exponent, operands)) else None
        return terms if terms and len(terms) <= MAX_TERM_COUNT else [Term(node)]

    return fold_graph(root, split_node)


def has_exponent(terms: list[Term]) -> bool:
    return any(term.exponent != 0 for term in terms)


def join_terms(terms: list[Term], log_scale: Value = 0.0) -> Value:
    """The sum of `terms`, divided by exp(log_scale)."""
    return sum(
        term.coefficient * apply_operation("exp", term.exponent - log_scale) for term in terms
    )


def estimate_log_magnitude(terms: list[Term]) -> Value:
    """The logarithm of the largest magnitude among `terms`."""
    logs = (apply_operation("detached_log_abs", term.coefficient) + term.exponent for term in terms)
    return reduce(partial(apply_operation, "detached_max"), logs)


def _is_plain_power(exponent: Value) -> bool:
    return not isinstance(exponent, Symbol) and abs(exponent) <= MAX_PLAIN_POWER


def _combine_terms(
    node: Symbol, operands: list[list[Term]], bounds: GraphBounds
) -> list[Term] | None:
    """The terms of `node` from those of its operands, if its operation distributes over them."""
    left, right, last_operand = operands[0], operands[-1], node.operands[-1]
    match node.operation:
        case "add":
            return left + right
        case "sub" | "neg":
            negated = [Term(-term.coefficient, term.exponent) for term in right]
            return left + negated if node.operation == "sub" else negated
        case "mul":
            if len(left) > 1 and len(right) > 1:
                right = [Term(last_operand)]
            return [
                Term(a.coefficient * b.coefficient, a.exponent + b.exponent)
                for a in left
                for b in right
            ]
        case "div":
            divisor = _factor_divisor(right, bounds) or Term(last_operand)
            return [
                Term(
                    apply_operation("div", term.coefficient, divisor.coefficient),
                    term.exponent - divisor.exponent,
                )
                for term in left
            ]
        case "max" if len(left) == 1 and last_operand == 0:
            return [Term(apply_operation("max", left[0].coefficient, 0.0), left[0].exponent)]
        case "pow" if len(left) == 1:
            coefficient = apply_operation("pow", left[0].coefficient, last_operand)
            return [Term(coefficient, left[0].exponent * last_operand)]
        case "sqrt" if len(left) == 1:
            return [Term(apply_operation("sqrt", left[0].coefficient), left[0].exponent * 0.5)]
    return None


def _factor_divisor(terms: list[Term], bounds: GraphBounds) -> Term | None:
    """The sum of `terms` as one term, if at most one has an exponent, as in 1 + exp(u)."""
    if len(terms) == 1:
        return terms[0]
    exponential = [term for term in terms if term.exponent != 0]
    if len(exponential) != 1 or isinstance(exponential[0].coefficient, Symbol):
        return None  # a coefficient that varies can be 0, and then its term does not dominate
    [(coefficient, exponent)] = exponential
    if bounds.is_within(exponent, -math.inf, DOMINANT_EXPONENT):
        return None
    capped = apply_operation("min", exponent, DOMINANT_EXPONENT)
    excess = apply_operation("max", 0.0, exponent - DOMINANT_EXPONENT)
    others = [term for term in terms if term.exponent == 0]
    return Term(join_terms([*others, Term(coefficient, capped)]), excess)
