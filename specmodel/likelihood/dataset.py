"""Data as values by name, in the measured units and independent of any model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from specmodel._utils.array_types import Floats
from specmodel.results import to_json_data


class EventColumns(dict[str, Floats]):
    """The events of an unbinned channel: one array of values for each observable.

    `weights` is None for unit weights. `has_data` is False for a blind or masked channel, whose
    empty columns do not mean that zero events were observed.
    """

    def __init__(
        self,
        columns: Mapping[str, Floats],
        weights: Floats | None = None,
        *,
        has_data: bool = True,
    ) -> None:
        super().__init__(columns)
        self.weights = weights
        self.has_data = has_data


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """One observed, simulated or Asimov data set, which any model with these names can take.

    Attributes:
        channels: Counts by bin, or `EventColumns`, by channel. Masked channels are absent.
        auxiliary: The measured values of each auxiliary measurement.
        constraints: The measured value of each parameter's constraint; a count if it is Poisson.
        constraint_scales: Each constraint's measured value per unit of its parameter: `scale` if
            it is Poisson, otherwise 1. Without an entry, the value is in the model's own unit.
        spreads: In Asimov data, the standard deviation of each normal or lognormal auxiliary
            measurement. The expected likelihood depends on it where `sigma` is a formula.
        axes: By channel, the `edges` and `labels` of the bins, or the `ranges` of the observables,
            if the source declares them. A model with incompatible ones refuses the data.
        functions: The data of each term written in Python, by the term's name.
    """

    channels: dict[str, Floats | EventColumns] = field(default_factory=dict)
    auxiliary: dict[str, Floats] = field(default_factory=dict)
    constraints: dict[str, float] = field(default_factory=dict)
    constraint_scales: dict[str, float] = field(default_factory=dict)
    spreads: dict[str, float] = field(default_factory=dict)
    axes: dict[str, dict[str, Any]] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON data that `Likelihood.with_data` accepts. Empty sections are omitted."""
        channels = {
            name: {"events": values, "weights": values.weights}
            if isinstance(values, EventColumns) and values.weights is not None
            else values
            for name, values in self.channels.items()
        }
        sections = vars(self) | {"channels": channels}
        return {key: to_json_data(section) for key, section in sections.items() if section}
