"""Lowers formulas to one tape, with common subexpressions shared."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from specmodel.errors import Problem, SpecError
from specmodel.expressions import OPERATIONS, Operation, parse_formula
from specmodel.kernels.model.layout import Instruction, Tape
from specmodel.kernels.model.operations import CODES, CONSTANT, OPERATIONS_BY_CODE

MAX_ENTRIES = 20_000_000
MAX_PRODUCT_LENGTH = 8


class Product(NamedTuple):
    """`constant` times the product of `nodes`. Samples take it as factors, with no instruction."""

    constant: float
    nodes: tuple[int, ...] = ()


class TapeBuilder:
    def __init__(
        self, names: Sequence[str], start: Sequence[float], definitions: Mapping[str, str | float]
    ) -> None:
        self.parameter_count = len(names)
        self.index = {name: i for i, name in enumerate(names)}
        self.definitions = definitions
        self.start = list(start)  # of every node
        self.dependencies: list[frozenset[int]] = [frozenset((i,)) for i in range(len(names))]
        self.nonlinear: set[int] = set()
        self._defined: dict[str, Product] = {}
        self._nodes: dict[Instruction, int] = {}
        self._entry_count = 0

    def lower_formula(self, source: str | float) -> Product:
        if not isinstance(source, str):
            return Product(source)
        parsed = parse_formula(source)
        self._lower_definitions(parsed.names)
        return parsed.fold_tree(Product, self._resolve_name, self.apply_operation)

    def apply_operation(self, operation: Operation, *operands: Product) -> Product:
        left, right = operands[0], operands[-1]
        if not (left.nodes or right.nodes):
            return Product(operation.evaluate_point(*(item.constant for item in operands)))
        if operation.name == "neg":
            return Product(-left.constant, left.nodes)
        if operation.name == "div" and not right.nodes and right.constant:
            return Product(left.constant / right.constant, left.nodes)
        if operation.name == "mul":
            nodes = left.nodes + right.nodes
            if len(nodes) <= MAX_PRODUCT_LENGTH and self._are_independent(nodes):
                return Product(left.constant * right.constant, nodes)
        return Product(
            1.0, (self._add_operation(operation, *map(self.add_product_node, operands)),)
        )

    def add_product_node(self, product: Product) -> int:
        """Return the index of one node whose value is `product`, adding instructions as needed."""
        nodes = list(product.nodes)
        if product.constant != 1.0 or not nodes:
            constant = Instruction(CONSTANT, 0, 0, product.constant)
            nodes.append(self._add_instruction(constant, product.constant, frozenset()))
        result = nodes[0]
        for node in nodes[1:]:
            result = self._add_operation(OPERATIONS["mul"], result, node)
        return result

    def get_instructions(self) -> list[Instruction]:
        return list(self._nodes)

    def evaluate_product(self, product: Product, changes: Mapping[int, float]) -> float:
        """Evaluate `product` at the start values, overridden by `changes` by parameter index."""
        values = dict(changes)
        instructions = zip(
            range(self.parameter_count, max(product.nodes, default=0) + 1),
            self._nodes,
            strict=False,
        )
        for node, instruction in instructions if changes else ():
            if instruction.operation != CONSTANT and (
                instruction.left in values or instruction.right in values
            ):
                operation = OPERATIONS_BY_CODE[instruction.operation]
                operands = [
                    values.get(i, self.start[i]) for i in (instruction.left, instruction.right)
                ]
                values[node] = operation.evaluate_point(*operands[: operation.arity])
        return product.constant * math.prod(values.get(i, self.start[i]) for i in product.nodes)

    def build(self) -> Tape:
        return Tape(
            parameter_count=self.parameter_count,
            node_count=len(self.dependencies),
            instructions=list(self._nodes),
            first_entry=[0, *accumulate(map(len, self.dependencies))],  # type: ignore[arg-type]
            entry_parameter=list(chain.from_iterable(map(sorted, self.dependencies))),  # type: ignore[arg-type]
        )

    def _resolve_name(self, name: str) -> Product:
        return Product(1.0, (self.index[name],)) if name in self.index else self._defined[name]

    def _lower_definitions(self, names: Sequence[str]) -> None:
        """Lower the definitions among `names` iteratively, so that long chains do not recurse."""
        pending = [name for name in names if name not in self.index]
        while pending:
            if pending[-1] in self._defined:
                pending.pop()
                continue
            parsed = parse_formula(self.definitions[pending[-1]])
            missing = [n for n in parsed.names if n not in self.index and n not in self._defined]
            if missing:
                pending += missing
            else:
                self._defined[pending.pop()] = parsed.fold_tree(
                    Product, self._resolve_name, self.apply_operation
                )

    def _are_independent(self, nodes: Sequence[int]) -> bool:
        """Return whether no two of `nodes` depend on the same parameter."""
        sets = [self.dependencies[node] for node in nodes]
        return sum(map(len, sets)) == len(frozenset().union(*sets))

    def _add_operation(self, operation: Operation, *operands: int) -> int:
        left, right = operands[0], operands[-1]
        dependencies = self.dependencies[left] | self.dependencies[right]
        if operation.name == "mul":
            self.nonlinear |= self.dependencies[left] & self.dependencies[right]
        elif operation.name == "div":
            self.nonlinear |= self.dependencies[right]
        elif operation.name not in ("add", "sub"):
            self.nonlinear |= dependencies
        start = operation.evaluate_point(*(self.start[node] for node in operands))
        instruction = Instruction(CODES[operation.name], left, right, 0.0)
        return self._add_instruction(instruction, start, dependencies)

    def _add_instruction(
        self, instruction: Instruction, start: float, dependencies: frozenset[int]
    ) -> int:
        if instruction not in self._nodes:
            self._entry_count += len(dependencies)
            if self._entry_count > MAX_ENTRIES:
                message = (
                    f"the formulas need more than {MAX_ENTRIES:,} derivatives; "
                    "write long sums as separate samples"
                )
                raise SpecError([Problem("too-large", message)])
            self._nodes[instruction] = len(self.dependencies)
            self.start.append(start)
            self.dependencies.append(dependencies)
        return self._nodes[instruction]
