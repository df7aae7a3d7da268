"""Finds inputs that change a density only through the position of a `step`."""

from collections.abc import Iterator

import numpy as np

from specmodel.kernels.model.operations import STEP
from specmodel.likelihood.unbinned.model import DensityModel


def iter_step_only_inputs(model: DensityModel) -> Iterator[tuple[str, int]]:
    """Yield (sample, input index) where the input moves a step and the density has no derivative.

    `iter_moving_discontinuities` covers the inputs that do have a derivative.
    """
    tape = model.tape
    nodes, inputs = np.asarray(tape.nodes), np.asarray(tape.derivatives)["input"]
    event_steps = set(np.flatnonzero(nodes["operation"] == STEP).tolist())
    event_steps -= set(tape.order[: tape.scalar_count].tolist())

    def get_inputs(node: int) -> set[int]:
        return set(inputs[nodes["first_derivative"][node] : nodes["end_derivative"][node]].tolist())

    for name, sample in model.samples.items() if event_steps else ():
        root = int(np.asarray(tape.programs)["result"][sample.component.program])
        reachable = {root}
        for node in range(root, -1, -1):  # operands precede their node
            if node in reachable:
                reachable.update(nodes[["left", "right"]][node].item())
        step_inputs = {
            index for node in reachable & event_steps for index in get_inputs(nodes["left"][node])
        }
        for index in sorted(step_inputs - get_inputs(root)):
            yield name, index
