"""Lowers symbols to an event tape, with common subexpressions shared."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import Problem, SpecError
from specmodel.expressions import Symbol, Value, fold_graph
from specmodel.kernels.model.operations import (
    ABS,
    ADD,
    CODES,
    CONSTANT,
    DIV,
    EXP,
    FIRST_UNARY,
    LOG,
    MAX,
    MIN,
    MUL,
    OPERATIONS_BY_CODE,
    POW,
    SQRT,
    SUB,
)
from specmodel.kernels.unbinned import event_tape as layout
from specmodel.kernels.unbinned.event_tape import (
    INPUT,
    INTEGRAL,
    LOG_SCALE,
    LOOKUP,
    MINUS_ONE,
    OBSERVABLE,
    ONE,
    ZERO,
    Node,
    NodeDerivative,
    Program,
)
from specmodel.likelihood.unbinned.boxes import create_initial_boxes
from specmodel.spec.densities.base import MAX_INTEGRAL_AXES

MAX_SLOTS, MAX_DERIVATIVES = 200_000, 2_000_000
MAX_EXPANDED_POWER = 4096  # integer powers up to this become multiplications
#: Which of an operation's five derivatives can differ from zero, if not all.
_DERIVATIVE_MASKS = {DIV: (1, 1, 0, 1, 1), MIN: (1, 1, 0, 0, 0), MAX: (1, 1, 0, 0, 0)}
_UNARY_MASK = (1, 0, 1, 0, 0)
#: Nodes that reduce a program over its range to a scalar.
_REDUCTIONS = (INTEGRAL, LOG_SCALE)


class EventTapeBuilder:
    """Nodes are numbered in order of evaluation, from the observables."""

    def __init__(
        self,
        ranges: Sequence[tuple[float, float]],
        inputs: Mapping[str, int],
        breaks: Mapping[int, Floats],
    ) -> None:
        self.ranges, self.inputs, self.breaks = ranges, inputs, breaks
        self.nodes: list[Node] = []
        self.is_per_event: list[bool] = []
        self._derivative_entries: list[NodeDerivative] = []
        self._slot_count = layout.FIRST_OBSERVABLE
        self._node_indices: dict[tuple[int, int, int, float, int], int] = {}
        self._lowered: dict[Symbol, int] = {}
        self._programs: dict[tuple[int, tuple[int, ...]], int] = {}
        self._tables: list[Floats] = []
        for axis in range(len(ranges)):
            self._add_node(OBSERVABLE, index=axis)

    def lower_value(self, value: Value) -> int:
        return fold_graph(value, self._lower_symbol, self._lowered)

    def register_program(self, node: int, axes: Sequence[int]) -> int:
        return self._programs.setdefault((node, tuple(axes)), len(self._programs))

    def _lower_symbol(self, value: Value, operands: list[int]) -> int:
        if not isinstance(value, Symbol):
            return self._add_constant(value)
        match value.operation:
            case "observable":
                return value.content
            case "input":
                return self._add_node(INPUT, index=self.inputs[value.content])
            case "integral" | "log_scale":
                code = INTEGRAL if value.operation == "integral" else LOG_SCALE
                return self._add_node(
                    code, *operands, index=self.register_program(operands[0], value.content)
                )
            case "lookup":
                start = sum(map(np.size, self._tables))
                self._tables.append(value.content.ravel())
                return self._add_node(LOOKUP, *operands, index=start, pieces=len(value.content) - 1)
            case "neg":
                return self._add_product(self._add_constant(-1.0), *operands)
        operation = CODES[value.operation]
        left, right = operands[0], operands[-1]
        if operation == MUL:
            return self._add_product(left, right)
        if operation == DIV and self.is_per_event[left] and not self.is_per_event[right]:
            return self._add_product(left, self._add_node(DIV, self._add_constant(1.0), right))
        if operation == POW and (self.is_per_event[left] or self.is_per_event[right]):
            return self._add_power(left, right)
        return self._add_node(operation, left, right)

    def _add_constant(self, value: float) -> int:
        return self._add_node(CONSTANT, constant=float(value))

    def _add_product(self, left: int, right: int) -> int:
        """Add a product, merging scalar factors into one multiplication per event."""
        left, right = sorted((left, right), key=lambda node: (self.is_per_event[node], node))
        inner = self.nodes[right]
        if inner.operation == MUL and self.is_per_event[right] > (
            self.is_per_event[left] or self.is_per_event[inner.left]
        ):
            left, right = self._add_node(MUL, left, inner.left), inner.right
        return self._add_node(MUL, left, right)

    def _add_power(self, base: int, exponent: int) -> int:
        power = self.nodes[exponent].constant
        if not (power.is_integer() and 0 < abs(power) <= MAX_EXPANDED_POWER):
            if self.nodes[exponent].operation == CONSTANT and power == 0:
                return self._add_constant(1.0)
            return self._add_node(POW, base, exponent)
        result = base
        for bit in f"{int(abs(power)):b}"[1:]:
            result = self._add_node(MUL, result, result)
            result = self._add_product(result, base) if bit == "1" else result
        return result if power > 0 else self._add_node(DIV, self._add_constant(1.0), result)

    def _add_node(
        self, operation: int, *operands: int, constant: float = 0.0, index: int = 0, pieces: int = 0
    ) -> int:
        left, right = (operands[0], operands[-1]) if operands else (0, 0)
        key = (operation, left, right, constant, index)
        if key in self._node_indices:
            return self._node_indices[key]
        value_slot, first_derivative = self._reserve_slots(1), len(self._derivative_entries)
        derivatives = self._assign_derivative_slots(operation, value_slot, left, right)
        if operation == INPUT:
            self._derivative_entries.append(NodeDerivative(index, ONE, ZERO, ZERO, False))
        elif operation == INTEGRAL:
            self._derivative_entries += [
                NodeDerivative(i, self._reserve_slots(1), ZERO, ZERO, True)
                for i in self._get_derivative_slots(left)
            ]
        elif operands:
            self._apply_chain_rule(left, right, *derivatives[:2])
        if self._slot_count > MAX_SLOTS or len(self._derivative_entries) > MAX_DERIVATIVES:
            message = "the densities are too large; move parts without observables to 'definitions'"
            raise SpecError([Problem("too-large", message)])
        spans = (first_derivative, len(self._derivative_entries))
        is_nonlinear = spans[1] > first_derivative and operation != INPUT
        is_nonlinear = is_nonlinear and self._is_nonlinear(left, right, *derivatives[2:])
        fields = (*spans, value_slot, *derivatives, is_nonlinear)
        self.nodes.append(Node(*key, pieces, False, *fields))
        is_per_event = operation not in _REDUCTIONS and any(
            self.is_per_event[operand] for operand in operands
        )
        self.is_per_event.append(is_per_event or operation == OBSERVABLE)
        return self._node_indices.setdefault(key, len(self.nodes) - 1)

    def _is_nonlinear(
        self, left: int, right: int, left_left: int, left_right: int, right_right: int
    ) -> bool:
        """Whether a node with these operands and second-derivative slots has any curvature."""
        left_node, right_node = self.nodes[left], self.nodes[right]
        left_has_derivatives = left_node.end_derivative > left_node.first_derivative
        right_has_derivatives = right_node.end_derivative > right_node.first_derivative
        return bool(
            left_node.is_nonlinear
            or right_node.is_nonlinear
            or (left_left != ZERO and left_has_derivatives)
            or (right_right != ZERO and right_has_derivatives)
            or (left_right != ZERO and left_has_derivatives and right_has_derivatives)
        )

    def _reserve_slots(self, slot_count: int) -> int:
        self._slot_count += slot_count
        return self._slot_count - slot_count

    def _assign_derivative_slots(
        self, operation: int, value_slot: int, left: int, right: int
    ) -> tuple[int, ...]:
        """Return the slots of the five partial derivatives. Common operations reuse slots."""
        if operation in (ADD, SUB):
            return ONE, ONE if operation == ADD else MINUS_ONE, ZERO, ZERO, ZERO
        if operation == MUL:
            return self.nodes[right].value, self.nodes[left].value, ZERO, ONE, ZERO
        if operation == EXP:
            return value_slot, ZERO, value_slot, ZERO, ZERO
        if operation == CONSTANT or operation >= INPUT:
            return (ZERO,) * 5
        first_slot, is_binary = self._reserve_slots(5), operation < FIRST_UNARY
        if OPERATIONS_BY_CODE[operation].is_detached:
            return (ZERO,) * 5
        mask = _DERIVATIVE_MASKS.get(operation, (1,) * 5 if is_binary else _UNARY_MASK)
        return tuple(first_slot + k if mask[k] else ZERO for k in range(5))

    def _get_derivative_slots(self, node: int) -> dict[int, int]:
        derivatives = self._derivative_entries[
            self.nodes[node].first_derivative : self.nodes[node].end_derivative
        ]
        return {derivative.input: derivative.slot for derivative in derivatives}

    def _apply_chain_rule(
        self, left: int, right: int, left_partial: int, right_partial: int
    ) -> None:
        operands = [
            (partial_slot, self._get_derivative_slots(node) if partial_slot != ZERO else {})
            for partial_slot, node in ((left_partial, left), (right_partial, right))
        ]
        for index in sorted(operands[0][1].keys() | operands[1][1].keys()):
            terms = [
                (partial_slot, slots[index]) for partial_slot, slots in operands if index in slots
            ]
            if len(terms) == 1 and ONE in terms[0]:
                self._derivative_entries.append(
                    NodeDerivative(index, sum(terms[0]) - ONE, ZERO, ZERO, False)
                )
            else:
                left_slot, right_slot = (slots.get(index, ZERO) for _, slots in operands)
                self._derivative_entries.append(
                    NodeDerivative(index, self._reserve_slots(1), left_slot, right_slot, True)
                )

    def _collect_dependencies(self, result: int) -> list[int]:
        """Return the per-event nodes that `result` depends on, in evaluation order."""
        visited, pending = set(), [result]
        while pending:
            if (node := pending.pop()) not in visited and self.is_per_event[node]:
                visited.add(node)
                pending += self.nodes[node][1:3]
        return sorted(node for node in visited if node >= len(self.ranges))

    def _has_steep_edge(self, index: int) -> bool:
        """Whether the node is a sqrt, log or power of an input-dependent max or abs."""
        node, inner = self.nodes[index], self.nodes[self.nodes[index].left]
        has_moving_cutoff = (
            inner.operation in (MAX, ABS) and inner.end_derivative > inner.first_derivative
        )
        return self.is_per_event[index] and node.operation in (SQRT, LOG, POW) and has_moving_cutoff

    def build(self, sample_count: int, intensity: int, signs: Sequence[int]) -> layout.EventTape:
        scalars = [node for node, is_per_event in enumerate(self.is_per_event) if not is_per_event]
        dependencies = [self._collect_dependencies(result) for result, _ in self._programs]
        operands = {operand for node in chain(*dependencies) for operand in self.nodes[node][1:3]}
        for node in operands.union(result for result, _ in self._programs).intersection(scalars):
            self.nodes[node] = self.nodes[node]._replace(is_broadcast=True)
        integrals = {node.source for node in self.nodes if node.operation in _REDUCTIONS}
        searched = (
            {intensity} if len(self.ranges) <= MAX_INTEGRAL_AXES else set()
        )  # for negative values
        ends = list(accumulate(map(len, dependencies), initial=len(scalars)))
        programs, initial_boxes = [], np.zeros(0)
        axes: list[int] = []
        for index, (result, program_axes) in enumerate(self._programs):
            has_lookup = any(self.nodes[node].operation == LOOKUP for node in dependencies[index])
            breaks = self.breaks if has_lookup and index in integrals else {}
            boxes = (
                create_initial_boxes(program_axes, self.ranges, breaks)
                if index in integrals | searched
                else np.zeros(0)
            )
            spans = (
                ends[index],
                ends[index + 1],
                len(axes),
                len(program_axes),
                len(initial_boxes),
                len(boxes),
            )
            programs.append(Program(result, *spans))
            axes += program_axes
            initial_boxes = np.append(initial_boxes, boxes)
        return layout.EventTape(
            input_count=len(self.inputs),
            sample_count=sample_count,
            intensity=intensity,
            observable_count=len(self.ranges),
            slot_count=self._slot_count,
            node_count=len(self.nodes),
            nodes=self.nodes,
            derivatives=self._derivative_entries,
            programs=programs,
            scalar_count=len(scalars),
            order=np.array([*scalars, *chain(*dependencies)]),
            axes=np.array(axes),
            tables=np.concatenate([np.zeros(0), *self._tables]),
            initial_boxes=initial_boxes,
            span=np.ptp(self.ranges, axis=1),
            sign_count=len(signs),
            signs=np.array(signs),
            is_smooth=not any(map(self._has_steep_edge, range(len(self.nodes)))),
        )
