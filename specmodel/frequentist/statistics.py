"""Test statistics of toys. Fits start at fixed points, so each depends on the data alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Bounds
from specmodel.toys.batch import ToyBatch


def fix_in_bounds(bounds: Bounds, indices: Sequence[int], point: Floats) -> Bounds:
    """Return a copy of `bounds` that fixes `indices` at their values in `point`."""
    lower, upper = (bound.copy() for bound in bounds)
    lower[indices] = upper[indices] = point[indices]
    return lower, upper


def compute_twice_difference(first: Floats, second: Floats) -> Floats:
    with np.errstate(invalid="ignore"):  # impossible under both is a failure
        return 2 * (first - second)


@dataclass(frozen=True)
class ProfileRatio:
    """-2 ln of the profile likelihood ratio, for `indices` at their values in `tested`.

    `tested` may have a row for each toy. The best fit is within `bounds`.
    If `signed`, the ratio is negative where that fit is above the tested value.
    """

    indices: list[int]
    tested: Floats
    bounds: Bounds
    signed: bool = False

    def __call__(self, toys: ToyBatch) -> Floats:
        if self.tested.ndim == 2:
            ratios = (
                replace(self, tested=row)(toys.select_rows([i]))
                for i, row in enumerate(self.tested)
            )
            return np.concatenate(list(ratios))
        conditional = toys.fit_all(
            self.tested, fix_in_bounds(self.bounds, self.indices, self.tested)
        )
        best = toys.fit_all(conditional.points, self.bounds)
        ratio = compute_twice_difference(conditional.values, best.values).clip(0)
        is_above = best.points[:, self.indices[0]] > self.tested[self.indices[0]]
        return np.where(is_above & self.signed, -ratio, ratio)


@dataclass(frozen=True)
class HypothesisRatio:
    """2 ln of the alternative's likelihood over the null's, each at its own maximum."""

    starts: tuple[Floats, Floats]  # of the null, then of the alternative
    bounds: tuple[Bounds, Bounds]

    def __call__(self, toys: ToyBatch) -> Floats:
        null, alternative = map(toys.fit_all, self.starts, self.bounds, strict=True)
        return compute_twice_difference(null.values, alternative.values)


@dataclass(frozen=True)
class EventCount:
    """The number of events in all channels, or its negative."""

    sign: float

    @classmethod
    def from_hypotheses(
        cls, likelihood: Likelihood, null: Floats, alternative: Floats
    ) -> EventCount:
        if likelihood.data.functions and not likelihood.structure.channels:
            raise AnalysisError(
                "the statistic 'count' needs channels, and the likelihood has none; use "
                "'likelihood-ratio', or give a function as 'statistic'."
            )
        null_count, alternative_count = (
            _count_events(likelihood.with_asimov(point)) for point in (null, alternative)
        )
        return cls(-1.0 if alternative_count < null_count else 1.0)

    def __call__(self, toys: ToyBatch) -> Floats:
        return self.sign * _count_events(toys.likelihood, toys.values)


def _count_events(likelihood: Likelihood, values: Floats | None = None) -> Floats:
    values = likelihood.data.values if values is None else values
    is_channel_bin = np.zeros(values.shape[-1], bool)
    for channel in likelihood.structure.channels.values():
        is_channel_bin[channel.rows] = True
    return np.nansum(values[..., is_channel_bin], axis=-1) + sum(
        events.total for events in likelihood.data.external
    )


@dataclass(frozen=True)
class UserStatistic:
    """Applies a user's function to the likelihood of each toy."""

    function: Callable[[Likelihood], float]

    def __call__(self, toys: ToyBatch) -> Floats:
        return np.array([self.function(toy) for toy in toys], float)
