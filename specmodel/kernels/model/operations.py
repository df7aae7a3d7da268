"""The table of operations as kernels, which select an operation by its integer code."""

import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from specmodel.expressions.compilable import COMPILABLE_FUNCTIONS
from specmodel.expressions.interpolation import expand_smooth_abs as expand_smooth_abs
from specmodel.expressions.intervals import UNBOUNDED, Interval
from specmodel.expressions.operations import OPERATIONS, Operation, drop_if_singular
from specmodel.kernels.runtime.native import kernel

#: Takes an operation's code and a tuple of its operands.
Dispatcher = Callable[[int, Any], Any]

_BINARY = [operation for operation in OPERATIONS.values() if operation.arity == 2]
_UNARY = [operation for operation in OPERATIONS.values() if operation.arity == 1]

CONSTANT = 0
OPERATIONS_BY_CODE = dict(enumerate(_BINARY + _UNARY, start=CONSTANT + 1))
CODES = {operation.name: code for code, operation in OPERATIONS_BY_CODE.items()}
FIRST_UNARY, FIRST_UNUSED = CODES[_UNARY[0].name], len(CODES) + 1
KINK_CODES = [code for code, operation in OPERATIONS_BY_CODE.items() if operation.has_kink]

ADD, SUB, MUL, DIV, POW = (CODES[name] for name in ("add", "sub", "mul", "div", "pow"))
MIN, MAX, ABS, STEP = (CODES[name] for name in ("min", "max", "abs", "step"))
EXP, LOG, SQRT = (CODES[name] for name in ("exp", "log", "sqrt"))


class OperationExpansion(NamedTuple):
    """An operation's value, and its first and second derivatives in its operands."""

    value: float
    left: float
    right: float
    left_left: float
    left_right: float
    right_right: float


def _register_kernels() -> None:
    functions = list(COMPILABLE_FUNCTIONS)
    for operation in OPERATIONS.values():
        functions += [
            operation.compute_value,
            operation.compute_derivatives,
            operation.compute_bounds,
        ]
    for function in dict.fromkeys(functions):
        if isinstance(function, FunctionType):  # numba knows the functions of math and operator
            kernel(function)


def _build_dispatcher(
    operations: Sequence[Operation], make_node: Callable[..., Dispatcher], fallback: Dispatcher
) -> Dispatcher:
    """A binary tree of kernels, which the compiler inlines into one function.

    A node handles the first of `operations`, whose codes ascend, and passes codes below and from
    its pivot to its two subtrees.
    """
    if not operations:
        return fallback
    middle = (len(operations) + 2) // 2
    lower = _build_dispatcher(operations[1:middle], make_node, fallback)
    upper = _build_dispatcher(operations[middle:], make_node, lower)
    code = CODES[operations[0].name]
    return kernel(make_node(operations[0], code, code + middle, lower, upper))


def _make_expansion_node(
    operation: Operation, node_code: int, pivot: int, lower: Dispatcher, upper: Dispatcher
) -> Dispatcher:
    compute_value, compute_derivatives = operation.compute_value, operation.compute_derivatives

    def dispatch_expansion(code: int, operands: Any) -> Any:
        if code == node_code:
            value = (compute_value(*operands),)
            return value + compute_derivatives(*(value + operands))
        return lower(code, operands) if code < pivot else upper(code, operands)

    return dispatch_expansion


def _make_bounds_node(
    operation: Operation, node_code: int, pivot: int, lower: Dispatcher, upper: Dispatcher
) -> Dispatcher:
    compute_bounds = operation.compute_bounds

    def dispatch_bounds(code: int, operands: Any) -> Any:
        if code == node_code:
            return compute_bounds(*operands)
        return lower(code, operands) if code < pivot else upper(code, operands)

    return dispatch_bounds


_register_kernels()
_expand_unary = _build_dispatcher(
    _UNARY, _make_expansion_node, kernel(lambda code, operands: (math.nan, 0.0, 0.0))
)
_expand_binary = _build_dispatcher(
    _BINARY,
    _make_expansion_node,
    kernel(lambda code, operands: (math.nan, 0.0, 0.0, 0.0, 0.0, 0.0)),
)
_bound_unknown = kernel(lambda code, operands: UNBOUNDED)
_bound_unary = _build_dispatcher(_UNARY, _make_bounds_node, _bound_unknown)
_bound_binary = _build_dispatcher(_BINARY, _make_bounds_node, _bound_unknown)


@kernel
def expand_operation(code: int, x: float, y: float) -> OperationExpansion:
    """A unary operation ignores `y`."""
    if code < FIRST_UNARY:
        return OperationExpansion(*_expand_binary(code, (x, y)))
    value, first, second = _expand_unary(code, (x,))
    return OperationExpansion(
        value, drop_if_singular(first), 0.0, drop_if_singular(second), 0.0, 0.0
    )


@kernel
def bound_operation(code: int, x: Interval, y: Interval) -> Interval:
    """A unary operation ignores `y`."""
    return _bound_binary(code, (x, y)) if code < FIRST_UNARY else _bound_unary(code, (x,))
