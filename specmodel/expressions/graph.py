"""The expression graph. The parser builds one from text, and densities by Python's operators."""

from collections.abc import Callable
from typing import Any

from specmodel.expressions.operations import OPERATIONS


class Symbol:
    """An immutable node of the graph, compared by identity. Constants are plain floats.

    `operation` is a key of `OPERATIONS`, or the kind of a node that an evaluator defines, such as
    "name" or "integral", with its data in `content`.
    """

    __slots__ = ("content", "operands", "operation")

    def __init__(
        self, operation: str, operands: tuple[Value, ...] = (), content: Any = None
    ) -> None:
        self.operation, self.operands, self.content = operation, operands, content

    def __add__(self, other: Value) -> Value:
        return self if other == 0 else Symbol("add", (self, other))

    def __sub__(self, other: Value) -> Value:
        return self if other == 0 else Symbol("sub", (self, other))

    def __rsub__(self, other: float) -> Value:
        return Symbol("sub", (other, self))

    def __mul__(self, other: Value) -> Value:
        return self if other == 1 else 0.0 if other == 0 else Symbol("mul", (self, other))

    def __truediv__(self, other: Value) -> Value:
        return self if other == 1 else Symbol("div", (self, other))

    def __rtruediv__(self, other: float) -> Value:
        return Symbol("div", (other, self))

    def __pow__(self, other: Value) -> Value:
        return 1.0 if other == 0 else self if other == 1 else Symbol("pow", (self, other))

    def __neg__(self) -> Value:
        return Symbol("neg", (self,))

    __radd__, __rmul__ = __add__, __mul__


Value = Symbol | float


def apply_operation(name: str, *operands: Value) -> Value:
    """The node for the operation `name`, or its value if all `operands` are constants."""
    if isinstance(operands[0], Symbol) or isinstance(operands[-1], Symbol):
        return Symbol(name, operands)
    return OPERATIONS[name].evaluate_point(*operands)  # type: ignore[arg-type]


def fold_graph[Result](
    root: Value,
    visit: Callable[[Value, list[Result]], Result],
    cache: dict[Symbol, Result] | None = None,
) -> Result:
    """Call `visit` once on each node that is not in `cache`, with its operands' results.

    It does not recurse, so the depth of the graph has no limit.
    """
    if not isinstance(root, Symbol):
        return visit(root, [])
    cache = {} if cache is None else cache
    stack = [root]
    while stack:
        symbol = stack[-1]
        if missing := [x for x in symbol.operands if isinstance(x, Symbol) and x not in cache]:
            stack += missing
        elif stack.pop() not in cache:
            results = [cache[x] if isinstance(x, Symbol) else visit(x, []) for x in symbol.operands]
            cache[symbol] = visit(symbol, results)
    return cache[root]
