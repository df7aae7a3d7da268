"""Importance sampling: toys generated at several points, and reweighted to any of them.

A toy's weight is its density at that point over its density in the whole mixture (the balance
heuristic of Veach and Guibas). Weights are bounded, since the point is part of the mixture, so the
sampling error is finite and the toys themselves measure it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.toys.batch import Statistic, ToyBatch
from specmodel.toys.distribution import Distribution
from specmodel.toys.runner import ToyRunner


class MixtureComponent(NamedTuple):
    name: str
    point: Floats
    toy_count: int


@dataclass(frozen=True)
class _StatisticWithDensities:
    statistic: Statistic
    points: Sequence[Floats]

    def __call__(self, toys: ToyBatch) -> Floats:
        return np.column_stack([self.statistic(toys), *(-toys.compute_nll(p) for p in self.points)])


def sample_mixture(
    runner: ToyRunner,
    statistic: Statistic,
    sources: Sequence[MixtureComponent],
    distribution_count: int,
) -> list[Distribution]:
    """Return the distributions at the first `distribution_count` sources, from all toys."""
    extended_statistic = _StatisticWithDensities(statistic, [source.point for source in sources])
    parts = [
        runner.run_ensemble(name, point, extended_statistic, toy_count)
        for name, point, toy_count in sources
    ]
    strata, rows = tuple(map(len, parts)), np.concatenate(parts)
    values, log_densities = rows[:, 0].copy(), rows[:, 1:]
    log_mixture = np.logaddexp.reduce(log_densities + np.log(strata), axis=1)
    return [
        Distribution.from_log_weights(values, log_densities[:, i] - log_mixture, strata)
        for i in range(distribution_count)
    ]
