"""Pseudo-data, as measured values."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import PSEUDO_DATA
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.toy_results import prepare_truth
from specmodel.errors import UsageError
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.dataset import Dataset
from specmodel.likelihood.dataset_axes import export_axes
from specmodel.options import Options
from specmodel.results import PYTHON_ONLY, Cell, Result, Table, to_json_data
from specmodel.toys.ensemble import Ensemble
from specmodel.toys.options import Seed

MAX_ELEMENT_COUNT = 10**8
MAX_TOYS_IN_TABLE = 5


class SampleOptions(Options):
    toys: int = Field(default=1, ge=1, le=10**7, description="Number of data sets.")
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class SampleResult(Result):
    """Each entry has a row for each toy: counts by bin, events by observable, or values."""

    toys: int
    channels: Mapping[str, Any] = field(metadata=PSEUDO_DATA)
    auxiliary: Mapping[str, Floats] = field(metadata=PSEUDO_DATA)
    constraints: Mapping[str, Floats] = field(metadata=PSEUDO_DATA)  # by parameter
    constraint_scales: Mapping[str, float] = field(metadata=PYTHON_ONLY, repr=False, compare=False)
    axes: Mapping[str, dict[str, Any]] = field(metadata=PYTHON_ONLY, repr=False, compare=False)
    #: By the name of a term written in Python, what its `sample` returned for each toy.
    functions: Mapping[str, list[Any]] = field(default_factory=dict, metadata=PYTHON_ONLY)

    def get_dataset(self, index: int) -> Dataset:
        """Return toy number `index`, for `Likelihood.with_data`."""
        if not isinstance(index, int | np.integer) or not -self.toys <= index < self.toys:
            raise UsageError(f"'index' is {index!r}; give an integer from 0 to {self.toys - 1}.")
        return Dataset(
            channels={name: rows[index] for name, rows in self.channels.items()},
            auxiliary={name: rows[index] for name, rows in self.auxiliary.items()},
            constraints={name: rows.item(index) for name, rows in self.constraints.items()},
            constraint_scales=dict(self.constraint_scales),
            functions={name: toys[index] for name, toys in self.functions.items()},
            axes=dict(self.axes),
        )

    def to_dict(self) -> dict[str, Any]:
        functions = {"functions": to_json_data(self.functions)} if self.functions else {}
        return functions | super().to_dict()

    def tables(self) -> list[Table]:
        rows: list[tuple[Cell, ...]] = []
        for part in (self.channels, self.auxiliary, self.constraints):
            for name, toys in part.items():
                rows += _create_rows(name, toys[:MAX_TOYS_IN_TABLE])
        for name, toys in self.functions.items():
            cells = (
                toy if isinstance(toy, float) else reprlib.repr(toy)
                for toy in toys[:MAX_TOYS_IN_TABLE]
            )
            rows.append((name, *cells))
        column_count = min(self.toys, MAX_TOYS_IN_TABLE)
        title = "Pseudo-data" + f", the first {column_count} sets (--json gives all)" * (
            self.toys > column_count
        )
        return [Table(title, ("", *(f"toy {i}" for i in range(column_count))), rows)]


def _create_rows(name: str, toys: Any) -> list[tuple[Cell, ...]]:
    if isinstance(toys, list):
        return [(f"{name} (events)", *(len(next(iter(events.values()))) for events in toys))]
    suffixes = [f"[{i}]" for i in range(toys.shape[1])] if toys.shape[1] > 1 else [""]
    return [(name + suffix, *row) for suffix, row in zip(suffixes, toys.T.tolist(), strict=True)]


@analysis(SampleOptions)
def sample(likelihood: Likelihood, options: SampleOptions) -> SampleResult:
    """Draw the main and the auxiliary data at the model's values, or at those of `at`."""
    likelihood, fitter, warnings = prepare_truth(likelihood, options)
    structure, point = likelihood.structure, likelihood.create_point(options.at)
    means = likelihood.compute_valid_means(point)
    expected = (
        event_list.compute_asimov(means)
        for event_list in likelihood.data.external
        if event_list.points is not None
    )
    element_count = len(structure.kinds) + sum(events.total for events in expected)
    if options.toys > (max_toy_count := max(int(MAX_ELEMENT_COUNT / element_count), 1)):
        raise UsageError(
            f"{options.toys} data sets are too many at once; the most is {max_toy_count}."
        )
    ensemble = Ensemble(likelihood, fitter, point, options.seed, "truth")
    batches = list(ensemble.iter_batches(range(options.toys)))
    values = np.concatenate([batch.values for batch in batches])
    return SampleResult(
        toys=options.toys,
        channels={
            name: [batch.likelihood.events(name).columns for batch in batches]
            if channel.is_unbinned
            else values[:, channel.rows].astype(np.int64)
            for name, channel in structure.channels.items()
            if name not in likelihood.masked_channels
        },
        auxiliary={
            name: measurement.read(values, structure.kinds)
            for name, measurement in structure.auxiliary.items()
        },
        constraints={
            name: measurement.read(values, structure.kinds)
            for name, measurement in structure.constraints.items()
        },
        constraint_scales=structure.constraint_scales,
        functions={
            term.name: [batch.likelihood.data.functions[index].data for batch in batches]
            for index, term in enumerate(likelihood.data.functions)
        },
        axes=export_axes(structure, likelihood.data),
        warnings=tuple(warnings),
    )
