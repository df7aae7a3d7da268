"""Interval bounds on the nodes of an expression graph."""

from collections.abc import Callable

from specmodel.expressions.graph import Symbol, Value, fold_graph
from specmodel.expressions.intervals import Interval
from specmodel.expressions.operations import OPERATIONS


class GraphBounds:
    """`bound_leaf` bounds a node that is no operation; its None makes all dependents None."""

    def __init__(self, bound_leaf: Callable[[Symbol], Interval | None]) -> None:
        self._bound_leaf = bound_leaf
        self._cache: dict[Symbol, Interval | None] = {}

    def bound_value(self, value: Value) -> Interval | None:
        return fold_graph(value, self._bound_node, self._cache)

    def is_within(self, value: Value, low: float, high: float) -> bool:
        """Whether `value` provably lies in [low, high]."""
        bounds = self.bound_value(value)
        return bounds is not None and low <= bounds[0] and bounds[1] <= high

    def is_non_negative(self, value: Value) -> bool:
        """Whether `value` is provably at least 0, and not always 0."""
        bounds = self.bound_value(value)
        return bounds is not None and bounds[0] >= 0.0 and bounds[1] > 0.0

    def are_all_nodes_within(self, root: Value, limit: float) -> bool:
        """Whether the magnitude of `root`, and of every node below it, is at most `limit`."""
        return fold_graph(
            root, lambda node, operands: all(operands) and self.is_within(node, -limit, limit)
        )

    def _bound_node(self, node: Value, operands: list[Interval | None]) -> Interval | None:
        if not isinstance(node, Symbol):
            return node, node
        if node.operation not in OPERATIONS:
            return self._bound_leaf(node)
        if None in operands:
            return None
        return OPERATIONS[node.operation].bound_result(*filter(None, operands))
