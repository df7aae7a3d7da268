"""A parsed formula: an expression graph whose leaves are numbers and names."""

import math
from collections.abc import Callable, Mapping

from specmodel.expressions.graph import Symbol, Value
from specmodel.expressions.intervals import Interval, bound_values
from specmodel.expressions.operations import OPERATIONS, Operation


class Formula:
    """`nodes` lists the tree under `root` in post-order. `names` are in order of first use."""

    __slots__ = ("names", "nodes", "root")

    def __init__(self, nodes: tuple[Value, ...], names: tuple[str, ...] = ()) -> None:
        self.nodes, self.names, self.root = nodes, names, nodes[-1]

    def get_bare_name(self) -> str | None:
        """The name, if the formula consists of nothing else."""
        return self.names[0] if self.names and len(self.nodes) == 1 else None

    def count_name_uses(self) -> int:
        return sum(isinstance(node, Symbol) and not node.operands for node in self.nodes)

    def list_operations(self) -> list[str]:
        """The names of its operations, in order of evaluation."""
        return [node.operation for node in self.nodes if isinstance(node, Symbol) and node.operands]

    def fold_tree[Result](
        self,
        visit_number: Callable[[float], Result],
        visit_name: Callable[[str], Result],
        visit_operation: Callable[..., Result],
    ) -> Result:
        """Reduce the tree. `visit_operation` takes an `Operation` and its operands' results."""
        stack: list[Result] = []
        for node in self.nodes:
            if not isinstance(node, Symbol):
                stack.append(visit_number(node))
            elif arity := len(node.operands):
                stack[-arity:] = [visit_operation(OPERATIONS[node.operation], *stack[-arity:])]
            else:
                stack.append(visit_name(node.content))
        return stack[0]

    def evaluate(self, values: Mapping[str, float]) -> float:
        """The value at one point; NaN where it is undefined."""
        return self.fold_tree(float, values.__getitem__, Operation.evaluate_point)

    def bound(self, ranges: Mapping[str, Interval]) -> Interval:
        """An interval that contains every value while each name lies in its range."""
        return self.fold_tree(bound_values, ranges.__getitem__, Operation.bound_result)

    def has_overflow(self, values: Mapping[str, float]) -> bool:
        """Whether any intermediate result at `values` is infinite."""
        results: list[float] = []

        def record_result(operation: Operation, *operands: float) -> float:
            results.append(operation.evaluate_point(*operands))
            return results[-1]

        self.fold_tree(float, values.__getitem__, record_result)
        return any(map(math.isinf, results))
