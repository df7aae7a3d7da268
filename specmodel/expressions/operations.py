"""The table of operations.

The parser, constant folding, both evaluators, their derivatives, interval bounds and the
exporters all read `OPERATIONS`, so a new operation is one entry here.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from specmodel.expressions import intervals, scaled_erfc
from specmodel.expressions.compilable import mark_compilable
from specmodel.expressions.intervals import (
    MAX_EXPONENT,
    UNBOUNDED,
    Interval,
    make_monotonic_bound,
    make_sinusoid_bound,
)
from specmodel.expressions.scaled_erfc import ERF_DERIVATIVE_AT_ZERO

#: In x, in y, then the second derivatives in (x, x), (x, y) and (y, y).
BinaryDerivatives = tuple[float, float, float, float, float]

#: A root's derivative is infinite at 0. It is taken at this point, so a fit can leave that bound.
NEAR_ZERO = 1e-12
#: Larger derivatives are dropped, since their squares would overflow in the chain rule.
MAX_DERIVATIVE = 1e150
LOG10_E = math.log10(math.e)
MAX_HYPERBOLIC_ARGUMENT = MAX_EXPONENT + math.log(2.0) - 1e-12
NON_NEGATIVE = (0.0, math.inf)


@dataclass(frozen=True, slots=True)
class Operation:
    """An operation on one or two floats. Its three functions must be `mark_compilable`."""

    name: str
    arity: int
    #: Takes the operands.
    compute_value: Callable[..., float]
    #: Takes the value and the operands. Returns the first and the second derivative, or
    #: `BinaryDerivatives`. Only the kernels call it, where no arithmetic raises.
    compute_derivatives: Callable[..., tuple[float, ...]]
    #: Takes an interval for each operand.
    compute_bounds: Callable[..., Interval]
    #: Whether a formula can call it by name. The others are operators, or are internal.
    is_function: bool = True
    #: Whether its first derivative is discontinuous somewhere.
    has_kink: bool = False
    #: Whether all its derivatives are zero, so that evaluators need not propagate any.
    is_detached: bool = False
    #: Its spelling in ROOT's TFormula, with `{}` for each operand, unless that is `name(...)`.
    root_template: str | None = None

    def evaluate_point(self, *operands: float) -> float:
        """The value in Python: infinite on overflow, and NaN where it is undefined."""
        try:
            return self.compute_value(*operands)
        except OverflowError:
            return max(self.compute_bounds(*((x, x) for x in operands)), key=abs)
        except ZeroDivisionError, ValueError:
            return math.nan

    def bound_result(self, *operands: Interval) -> Interval:
        """An interval that contains the values on `operands`; exact if they are single points."""
        if all(low == high for low, high in operands):
            return intervals.bound_values(self.evaluate_point(*(low for low, _ in operands)))
        return self.compute_bounds(*operands)

    def format_for_root(self, *operands: str) -> str:
        if self.root_template is None:
            return f"{self.name}({', '.join(operands)})"
        return self.root_template.format(*operands)


@mark_compilable
def drop_if_singular(derivative: float) -> float:
    return derivative if abs(derivative) < MAX_DERIVATIVE else 0.0


def _differentiate_quotient(value: float, x: float, y: float) -> BinaryDerivatives:
    inverse = drop_if_singular(1.0 / y)
    square = inverse * inverse
    return inverse, -value * inverse, 0.0, -square, 2.0 * value * square


def _differentiate_power(value: float, x: float, y: float) -> BinaryDerivatives:
    """Where x <= 0, the derivatives in `y` leave out the terms in log(x)."""
    log = drop_if_singular(math.log(x))
    reduced = drop_if_singular((NEAR_ZERO if x == 0.0 and y < 1.0 else x) ** (y - 1.0))
    by_x_x = drop_if_singular(y * (y - 1.0) * x ** (y - 2.0))
    return y * reduced, value * log, by_x_x, reduced * (1.0 + y * log), value * log * log


def _differentiate_selection(value: float, x: float, y: float) -> BinaryDerivatives:
    """At a tie, min and max follow `x`."""
    return (1.0, 0.0, 0.0, 0.0, 0.0) if value == x else (0.0, 1.0, 0.0, 0.0, 0.0)


def _differentiate_angle(value: float, x: float, y: float) -> BinaryDerivatives:
    inverse = drop_if_singular(1.0 / (x * x + y * y))
    by_x, by_y = y * inverse, -x * inverse
    return by_x, by_y, 2.0 * by_x * by_y, by_y * by_y - by_x * by_x, -2.0 * by_x * by_y


@mark_compilable
def _differentiate_arcsine(sign: float, x: float) -> tuple[float, float]:
    first = sign / math.sqrt(1.0 - x * x)
    return first, x * first * first * first


@mark_compilable
def _differentiate_erf(sign: float, x: float) -> tuple[float, float]:
    first = sign * ERF_DERIVATIVE_AT_ZERO * math.exp(-x * x)
    return first, -2.0 * x * first


@mark_compilable
def _compute_log_magnitude(x: float) -> float:
    return -math.inf if x == 0.0 else math.log(abs(x))


# The kernels' dispatch reaches the first entries of each arity soonest.
_TABLE = (
    Operation(
        "add",
        2,
        operator.add,
        lambda value, x, y: (1.0, 1.0, 0.0, 0.0, 0.0),
        intervals.bound_sum,
        is_function=False,
        root_template="({} + {})",
    ),
    Operation(
        "mul",
        2,
        operator.mul,
        lambda value, x, y: (y, x, 0.0, 1.0, 0.0),
        intervals.bound_product,
        is_function=False,
        root_template="({} * {})",
    ),
    Operation(
        "sub",
        2,
        operator.sub,
        lambda value, x, y: (1.0, -1.0, 0.0, 0.0, 0.0),
        intervals.bound_difference,
        is_function=False,
        root_template="({} - {})",
    ),
    Operation(
        "div",
        2,
        operator.truediv,
        _differentiate_quotient,
        intervals.bound_quotient,
        is_function=False,
        root_template="({} / {})",
    ),
    Operation(
        "exp",
        1,
        math.exp,
        lambda value, x: (value, value),
        make_monotonic_bound(math.exp, (-math.inf, MAX_EXPONENT), NON_NEGATIVE),
    ),
    Operation(
        "log",
        1,
        math.log,
        lambda value, x: (1.0 / x, -1.0 / (x * x)),
        make_monotonic_bound(math.log, NON_NEGATIVE),
    ),
    Operation(
        "log10",
        1,
        math.log10,
        lambda value, x: (LOG10_E / x, -LOG10_E / (x * x)),
        make_monotonic_bound(math.log10, NON_NEGATIVE),
    ),
    Operation(
        "sqrt",
        1,
        math.sqrt,
        lambda value, x: (0.5 / (math.sqrt(NEAR_ZERO) if x == 0.0 else value), -0.25 / (x * value)),
        make_monotonic_bound(math.sqrt, NON_NEGATIVE, NON_NEGATIVE),
    ),
    Operation(
        "sin",
        1,
        math.sin,
        lambda value, x: (math.cos(x), -value),
        make_sinusoid_bound(math.sin),
    ),
    Operation(
        "cos",
        1,
        math.cos,
        lambda value, x: (-math.sin(x), -value),
        make_sinusoid_bound(math.cos),
    ),
    Operation(
        "tan",
        1,
        math.tan,
        lambda value, x: (1.0 + value * value, 2.0 * value * (1.0 + value * value)),
        intervals.bound_tangent,
    ),
    Operation(
        "asin",
        1,
        math.asin,
        lambda value, x: _differentiate_arcsine(1.0, x),
        make_monotonic_bound(math.asin, (-1.0, 1.0), (-math.pi / 2, math.pi / 2)),
    ),
    Operation(
        "acos",
        1,
        math.acos,
        lambda value, x: _differentiate_arcsine(-1.0, x),
        make_monotonic_bound(math.acos, (-1.0, 1.0), (math.pi, 0.0)),
    ),
    Operation(
        "atan",
        1,
        math.atan,
        lambda value, x: (1.0 / (1.0 + x * x), -2.0 * x / ((1.0 + x * x) * (1.0 + x * x))),
        make_monotonic_bound(math.atan, UNBOUNDED, (-math.pi / 2, math.pi / 2)),
    ),
    Operation(
        "sinh",
        1,
        math.sinh,
        lambda value, x: (math.cosh(x), value),
        make_monotonic_bound(math.sinh, (-MAX_HYPERBOLIC_ARGUMENT, MAX_HYPERBOLIC_ARGUMENT)),
    ),
    Operation(
        "cosh",
        1,
        math.cosh,
        lambda value, x: (math.sinh(x), value),
        make_monotonic_bound(
            math.cosh, (0.0, MAX_HYPERBOLIC_ARGUMENT), (1.0, math.inf), is_even=True
        ),
    ),
    Operation(
        "tanh",
        1,
        math.tanh,
        lambda value, x: (1.0 - value * value, -2.0 * value * (1.0 - value * value)),
        make_monotonic_bound(math.tanh, UNBOUNDED, (-1.0, 1.0)),
    ),
    Operation(
        "erf",
        1,
        math.erf,
        lambda value, x: _differentiate_erf(1.0, x),
        make_monotonic_bound(math.erf, UNBOUNDED, (-1.0, 1.0)),
    ),
    Operation(
        "erfc",
        1,
        math.erfc,
        lambda value, x: _differentiate_erf(-1.0, x),
        make_monotonic_bound(math.erfc, UNBOUNDED, (2.0, 0.0)),
    ),
    Operation(
        "abs",
        1,
        math.fabs,
        lambda value, x: (1.0 if x >= 0.0 else -1.0, 0.0),
        intervals.bound_magnitude,
        has_kink=True,
    ),
    Operation(
        "step",
        1,
        lambda x: 1.0 if x >= 0.0 else 0.0,
        lambda value, x: (0.0, 0.0),
        lambda x: (1.0 if x[0] >= 0.0 else 0.0, 1.0 if x[1] >= 0.0 else 0.0),
        is_detached=True,
        root_template="({} >= 0.0)",
    ),
    Operation(
        "neg",
        1,
        operator.neg,
        lambda value, x: (-1.0, 0.0),
        lambda x: (-x[1], -x[0]),
        is_function=False,
        root_template="(-{})",
    ),
    Operation("pow", 2, math.pow, _differentiate_power, intervals.bound_power),
    Operation(
        "min",
        2,
        lambda x, y: x if x <= y or math.isnan(x) else y,
        _differentiate_selection,
        lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
        has_kink=True,
    ),
    Operation(
        "max",
        2,
        lambda x, y: x if x >= y or math.isnan(x) else y,
        _differentiate_selection,
        intervals.bound_maximum,
        has_kink=True,
    ),
    Operation("atan2", 2, math.atan2, _differentiate_angle, intervals.bound_angle),
    Operation(
        "scaled_erfc",
        2,
        scaled_erfc.compute_scaled_erfc,
        scaled_erfc.differentiate_scaled_erfc,
        scaled_erfc.bound_scaled_erfc,
        is_function=False,
    ),
    # The last two choose scale factors that cancel from a result, and so need no derivatives.
    Operation(
        "detached_max",
        2,
        lambda x, y: x if x >= y or math.isnan(y) else y,  # it skips a NaN
        lambda value, x, y: (0.0, 0.0, 0.0, 0.0, 0.0),
        intervals.bound_maximum,
        is_function=False,
        is_detached=True,
    ),
    Operation(
        "detached_log_abs",
        1,
        _compute_log_magnitude,
        lambda value, x: (0.0, 0.0),
        make_monotonic_bound(math.log, NON_NEGATIVE, is_even=True),
        is_function=False,
        is_detached=True,
    ),
)

OPERATIONS = {operation.name: operation for operation in _TABLE}
FUNCTIONS = {name: operation for name, operation in OPERATIONS.items() if operation.is_function}
