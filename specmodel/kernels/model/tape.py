"""Formulas and their derivatives, by forward-mode differentiation of a tape."""

from specmodel.kernels.model.layout import Tape, Workspace
from specmodel.kernels.model.operations import CONSTANT, expand_operation
from specmodel.kernels.runtime.native import kernel


@kernel
def run_tape(tape: Tape, work: Workspace) -> None:
    """Compute each node's value, and its first and second derivative in each of its parameters."""
    derivative, second_derivative, first_entry = (
        work.entry_derivative,
        work.entry_second_derivative,
        tape.first_entry,
    )
    for parameter in range(tape.parameter_count):
        work.node_value[parameter] = work.point[parameter]
        derivative[parameter] = 1.0
    for node in range(tape.parameter_count, tape.node_count):
        instruction = tape.instructions[node - tape.parameter_count]
        if instruction.operation == CONSTANT:
            work.node_value[node] = instruction.constant
            continue
        expansion = expand_operation(
            instruction.operation,
            work.node_value[instruction.left],
            work.node_value[instruction.right],
        )
        work.node_value[node] = expansion.value
        for entry in range(first_entry[node], first_entry[node + 1]):
            work.entry_index[tape.entry_parameter[entry]] = entry
            derivative[entry] = second_derivative[entry] = 0.0
        # The mixed term needs the left derivative unscaled, so it is scaled last.
        for left in range(first_entry[instruction.left], first_entry[instruction.left + 1]):
            entry = work.entry_index[tape.entry_parameter[left]]
            derivative[entry] = derivative[left]
            second_derivative[entry] = (
                expansion.left * second_derivative[left]
                + expansion.left_left * derivative[left] * derivative[left]
            )
        for right in range(first_entry[instruction.right], first_entry[instruction.right + 1]):
            entry = work.entry_index[tape.entry_parameter[right]]
            second_order_factor = (
                2.0 * expansion.left_right * derivative[entry]
                + expansion.right_right * derivative[right]
            )
            second_derivative[entry] += (
                expansion.right * second_derivative[right] + second_order_factor * derivative[right]
            )
        for entry in range(first_entry[node], first_entry[node + 1]):
            derivative[entry] *= expansion.left
        for right in range(first_entry[instruction.right], first_entry[instruction.right + 1]):
            derivative[work.entry_index[tape.entry_parameter[right]]] += (
                expansion.right * derivative[right]
            )
