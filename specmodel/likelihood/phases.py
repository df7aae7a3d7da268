"""The arguments of a model's periodic functions, and how fast they advance along a parameter."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
lazy from specmodel.expressions import OPERATIONS

PERIODIC_OPERATIONS = ("sin", "cos", "tan")
MAX_HARMONIC = 8  # that a power of a periodic function is taken to have
MAX_PERIOD_DENOMINATOR = 12  # of the ratio of two frequencies with a common period

_ARRAY_OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "exp": np.exp,
    "sqrt": np.sqrt,
}


class PhaseNode(NamedTuple):
    """An operation on earlier nodes, or a leaf: "constant", "parameter" or "observable"."""

    operation: str
    operands: tuple[int, ...] = ()
    content: Any = None  # the value, the parameter's index, or (event list index, axis)


class PhaseGraph(NamedTuple):
    """The formulas that contain a periodic function of a parameter, in order of evaluation."""

    nodes: tuple[PhaseNode, ...]
    phase_nodes: tuple[int, ...]  # the arguments of the periodic functions
    value_nodes: tuple[int, ...]  # those that the phases are computed from, and the phases
    parameter_sets: frozenset[frozenset[int]]  # for each phase, the parameters in it
    formula_parameters: tuple[int, ...]  # all in the formulas, such as amplitudes

    @property
    def parameters(self) -> list[int]:
        return sorted(frozenset().union(*self.parameter_sets))

    def compute_phase_steps(
        self, point: Floats, index: int, values: Floats, events: Sequence[Floats]
    ) -> Floats:
        """Return the phase advance of the fastest harmonic between consecutive `values`.

        Parameter `index` takes `values`, and the others are at `point`. `events` has the
        observables of each unbinned channel, as (observable, event).
        """
        results = self._evaluate_phases(point, index, values, events)
        steps: dict[int, Floats] = {}
        for node, (operation, operands, _) in enumerate(self.nodes):
            operand_steps = [steps[operand] for operand in operands if operand in steps]
            phase = results.get(operands[0], ()) if operation in PERIODIC_OPERATIONS else ()
            if len(phase) > 1:
                with np.errstate(invalid="ignore"):
                    differences = np.abs(np.diff(phase, axis=0))
                operand_steps.append(np.fmax.reduce(differences, axis=1, initial=0.0))
            if not operand_steps:
                continue
            if operation == "mul" or operation in PERIODIC_OPERATIONS:
                step = sum(operand_steps[1:], operand_steps[0])
            else:
                step = np.maximum(operand_steps[0], operand_steps[-1])
            steps[node] = step * self._get_harmonic(node)
        return np.max([np.zeros(len(values) - 1), *steps.values()], axis=0)

    def find_period(self, point: Floats, index: int, events: Sequence[Floats]) -> float:
        """Return the common period of all phases in parameter `index`, or infinity."""
        offsets = np.array([0.0, 1.0, math.e]) * (abs(point[index]) or 1.0)
        results = self._evaluate_phases(point, index, point[index] + offsets, events)
        phases = [results[node] for node in self.phase_nodes if len(results[node]) > 1]
        with np.errstate(all="ignore"):
            slopes = np.abs(np.diff(np.hstack(phases), axis=0)) / np.diff(offsets)[:, None]
        if not np.allclose(slopes[0], slopes[1], rtol=1e-7, atol=0.0) or not slopes.any():
            return math.inf
        frequencies, multiple = np.unique(slopes[0, slopes[0] > 0]), 1
        for ratio in (frequencies / frequencies[0]).tolist():
            fraction = Fraction(min(ratio, 1e9)).limit_denominator(MAX_PERIOD_DENOMINATOR)
            multiple = math.lcm(multiple, fraction.denominator)
            if abs(fraction - ratio) > 1e-6:
                return math.inf
        return math.tau * multiple / frequencies.item(0)

    def compute_phase_extent(self, point: Floats, events: Sequence[Floats]) -> float:
        """Return the largest difference of one phase between two of `events`, at `point`."""
        results = self._evaluate_phases(point, -1, point, events)
        return max(float(np.ptp(results[n])) if results[n].size else 0.0 for n in self.phase_nodes)

    def _get_harmonic(self, node: int) -> float:
        """Return the factor by which the operation at `node` multiplies a frequency."""
        operation, operands, _ = self.nodes[node]
        if operation == "pow" and (exponent := self.nodes[operands[1]]).operation == "constant":
            return min(max(abs(exponent.content), 1.0), MAX_HARMONIC)
        return 2.0 if operation in ("abs", "tan", "pow") else 1.0

    def _evaluate_phases(
        self, point: Floats, index: int, values: Floats, events: Sequence[Floats]
    ) -> Mapping[int, Floats]:
        """Return arrays that broadcast to (value, event), for each of `value_nodes`."""
        results: dict[int, Floats] = {}
        with np.errstate(all="ignore"):
            for node in self.value_nodes:
                operation, operands, content = self.nodes[node]
                if operation == "constant":
                    results[node] = np.array([[content]])
                elif operation == "parameter":
                    results[node] = values[:, None] if content == index else point[None, [content]]
                elif operation == "observable":
                    results[node] = events[content[0]][None, content[1]]
                else:
                    function = _ARRAY_OPERATIONS.get(operation) or np.vectorize(
                        OPERATIONS[operation].evaluate_point, otypes=[float]
                    )
                    results[node] = function(*(results[operand] for operand in operands))
        return results
