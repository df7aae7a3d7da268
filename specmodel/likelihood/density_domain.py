"""The parameter values at which no density of an unbinned channel is negative."""

from dataclasses import replace

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.kernels.unbinned.extended_likelihood import UNIT_CURVATURE
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.unbinned.events import EventList
from specmodel.likelihood.unbinned.model import ScratchLease
from specmodel.likelihood.unbinned.positivity import (
    CHANNEL,
    Constraints,
    Probes,
    can_be_negative,
    describe_probe,
    has_negative_density,
    linearize_densities,
)


class _JacobianProbe(EventList):
    """A channel without events, whose block keeps the Jacobian of its inputs as it is."""

    def create_hook(self) -> ScratchLease:
        lease = ScratchLease(self.model)
        lease.scratch.event_count = UNIT_CURVATURE
        return lease


class DensityDomain:
    """Tests points and linearizes constraints, for the unbinned channels that have data."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._channels = [
            events for events in likelihood.data.external if events.points is not None
        ]

    def contains(self, point: Floats) -> bool:
        if not self._channels:
            return True
        means = self._likelihood.compute_means(point)
        return not any(
            can_be_negative(events.model, means[events.rows])
            and has_negative_density(events.model, means[events.rows])
            for events in self._channels
        )

    def linearize(
        self, point: Floats, probes: Probes, static_count: int, scan: bool
    ) -> Constraints:
        """Return the constraints at `point`, in the order that `linearize_densities` gives."""
        likelihood = self._likelihood
        data = replace(
            likelihood.data,
            external=tuple(_JacobianProbe(e.model, e.rows, None) for e in likelihood.data.external),
            functions=tuple(term.deactivate() for term in likelihood.data.functions),
        )
        blocks, channels = np.asarray(likelihood.engine.model.blocks), []
        with likelihood.engine.open_session(data, likelihood.bounds, likelihood.fixed) as session:
            session.evaluate(point)
            for events in self._channels:
                is_block = (blocks["first_row"] == events.rows.start) & (blocks["row_count"] > 0)
                block = blocks[is_block.argmax()]
                row_count, column_count = block["row_count"], block["column_count"]
                columns = session.model.column_parameter[block["first_column"] :][:column_count]
                entries = session.work.jacobian[block["jacobian"] :][: row_count * column_count]
                jacobian = np.zeros((row_count, len(point)))
                jacobian[:, columns] = entries.reshape(row_count, column_count)
                channels.append((events.model, session.work.mean[events.rows].copy(), jacobian))
        return linearize_densities(channels, probes, static_count, scan)

    def describe_probe(self, probe: Floats) -> str:
        return describe_probe(self._channels[int(probe[CHANNEL])].model, probe)
