"""Statistics of the goodness of fit. Each refits the model, to the data and to toys alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel.diagnostics.dependence import DependenceTest, list_observable_groups
from specmodel.diagnostics.masked_measurements import find_masked_only_terms
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.fitter import Fitter
from specmodel.toys.batch import ToyBatch

_IS_LEGACY_STATISTIC = ContextVar("is_legacy_statistic", default=False)


@contextmanager
def use_legacy_statistic() -> Iterator[None]:
    """In this thread, test all measurements and no dependence, to verify records of 0.1.0."""
    token = _IS_LEGACY_STATISTIC.set(True)
    try:
        yield
    finally:
        _IS_LEGACY_STATISTIC.reset(token)


def exclude_untested_terms(likelihood: Likelihood) -> tuple[Likelihood, NDArray[np.bool_]]:
    """Return the likelihood to test, and which terms the statistic leaves out.

    Those are the constraints of fixed parameters, which state a value and measure nothing, and
    the measurements that only masked channels use, whose parameters become fixed.
    """
    is_untested, indices = find_masked_only_terms(likelihood)
    if _IS_LEGACY_STATISTIC.get():
        is_untested[:] = False
    elif is_untested.any():
        point = Fitter().minimise(likelihood).point
        likelihood = likelihood.with_fixed({likelihood.names[i]: point.item(i) for i in indices})
    for name, constraint in likelihood.structure.constraints.items():
        is_untested[constraint.terms] = likelihood.fixed[likelihood.index(name)]
    return likelihood, is_untested


def list_tested_observables(likelihood: Likelihood) -> list[tuple[str, str]]:
    """Each unbinned channel that has data, with each of its observables."""
    event_lists = [events for events in likelihood.data.external if events.points is not None]
    return [
        (events.model.channel, observable)
        for events in event_lists
        for observable in events.columns
    ]


@dataclass(frozen=True)
class GoodnessOfFitStatistic:
    """The saturated statistic, then a Kolmogorov-Smirnov distance for each unbinned observable,
    then a test of dependence for each pair and triple of a channel's observables.

    The first is -2 ln of the likelihood at its maximum over that with means equal to the data.
    It covers all counts and measurements, including an unbinned channel's number of events.
    """

    start: Floats
    is_untested: NDArray[np.bool_]  # by term
    dependence_tests: tuple[DependenceTest, ...]

    @classmethod
    def from_fit(
        cls, likelihood: Likelihood, point: Floats, is_untested: NDArray[np.bool_]
    ) -> GoodnessOfFitStatistic:
        dependence_tests = tuple(
            DependenceTest.from_fit(likelihood, events.model.channel, point)
            for events in likelihood.data.external
            if events.points is not None and len(events.points) > 1
            if not _IS_LEGACY_STATISTIC.get()
        )
        return cls(point, is_untested, dependence_tests)

    def list_names(self, likelihood: Likelihood) -> list[str]:
        """Return the name of each column of the statistic."""
        names = ["saturated", *map(": ".join, list_tested_observables(likelihood))]
        for test in self.dependence_tests:
            observables = list(likelihood.events(test.channel).columns)
            names += [
                f"{test.channel}: {', '.join(observables[i] for i in group)}"
                for group in list_observable_groups(len(observables))
            ]
        return names

    def __call__(self, toys: ToyBatch) -> Floats:
        likelihood = toys.likelihood
        means = likelihood.compute_means(self.start)
        means[likelihood.structure.kinds == Term.SIGMA] = 0.0  # the datum of a width
        toys = replace(toys, values=np.where(self.is_untested, means, toys.values))
        points, values = toys.fit_all(self.start)
        distances = []
        if tested := list_tested_observables(likelihood):  # such toys come one at a time
            if not np.isfinite(values[0]):
                return np.full((1, len(self.list_names(likelihood))), values[0])
            channels = dict(tested)
            values = replace(toys, likelihood=likelihood.with_masked(channels)).compute_nll(
                points[0]
            )
            values += sum(_compute_count_deviance(likelihood, points[0], name) for name in channels)
            distances = [
                [_compute_ks_distance(likelihood, points[0], *channel_observable)]
                for channel_observable in tested
            ]
            for test in self.dependence_tests:
                distances += [[value] for value in test.compute_statistics(likelihood, points[0])]
        # The kernels' values are deviances already, but for the logarithms of normals' widths.
        if (is_sigma := likelihood.structure.kinds == Term.SIGMA).any():
            values = values - [
                np.log(likelihood.compute_means(point)[is_sigma]).sum() for point in points
            ]
        return np.column_stack([2 * values.clip(0), *distances])


def _compute_count_deviance(likelihood: Likelihood, point: Floats, channel: str) -> float:
    mean = sum(
        sample_yields.sum() for sample_yields in likelihood.expected(point)[channel].values()
    )
    count = likelihood.events(channel).total
    return mean - count + (count * np.log(count / mean) if count else 0.0)


def _compute_ks_distance(
    likelihood: Likelihood, point: Floats, channel: str, observable: str
) -> float:
    """Return the Kolmogorov-Smirnov distance between the events and the model."""
    events = likelihood.events(channel)
    if not events.total:
        return 0.0
    if events.weights is not None:
        # Asimov data may be another model's. Their quadrature points resolve no gap below a step.
        values, indices = np.unique(events.columns[observable], return_inverse=True)
        steps = np.bincount(indices, events.weights) / events.total
        model_cdf = likelihood.spectrum(channel, point).cdf(observable, values)
        distance = np.abs(np.cumsum(steps) - steps / 2 - model_cdf).max()
        return float(distance) if distance > steps.max() else 0.0
    model_cdf = likelihood.spectrum(channel, point).cdf(
        observable, np.sort(events.columns[observable])
    )
    differences = model_cdf - np.arange(len(model_cdf)) / len(model_cdf)
    return float(max(differences.max(), 1 / len(model_cdf) - differences.min()))
