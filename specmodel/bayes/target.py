"""A likelihood with its priors, in the form that kernels take."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.bayes.metric import Metric
from specmodel.bayes.priors import resolve_priors
from specmodel.bayes.transforms import AxisTransforms
from specmodel.compiler.tape import TapeBuilder
from specmodel.expressions import parse_formula
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.posterior_density import PosteriorDensity, PriorTape
from specmodel.optimize.fitter import Fitter

COMPARISON_POINT_COUNT = 200
FUNCTION_TERM_COST = 100  # of a term written in Python
NLL_TOLERANCE = 1e-4  # so the two densities differ by far less than any Monte Carlo error


class TargetDensity:
    """An unnormalized posterior. `free` has the indices of its floating parameters."""

    def __init__(self, likelihood: Likelihood) -> None:
        by_index = resolve_priors(likelihood)
        self.likelihood = likelihood
        self.free = np.array(list(by_index), dtype=np.int64)
        self.priors = list(by_index.values())
        self.names = [likelihood.names[i] for i in by_index]
        self.prior_summaries = {likelihood.names[i]: prior.summary for i, prior in by_index.items()}
        self.size = len(self.names)
        self.lower = np.array([prior.lower for prior in self.priors])
        self.upper = np.array([prior.upper for prior in self.priors])
        self.nonuniform_axes = [axis for axis, prior in enumerate(self.priors) if not prior.is_flat]

        builder = TapeBuilder(
            [self.names[a] for a in self.nonuniform_axes], [1.0] * len(self.nonuniform_axes), {}
        )
        nodes = [
            builder.add_product_node(builder.lower_formula(self.priors[a].log_density))
            for a in self.nonuniform_axes
        ]
        self._prior_tape = PriorTape(
            builder.build(), self.free[self.nonuniform_axes].tolist(), nodes
        )

    @property
    def constant(self) -> float:
        """The offset from a potential to -ln(likelihood * priors)."""
        flat = (
            parse_formula(prior.log_density).evaluate({}) for prior in self.priors if prior.is_flat
        )
        masses = math.fsum(prior.log_mass for prior in self.priors)
        return self.likelihood.constant + masses - math.fsum(flat)

    @property
    def cost(self) -> int:
        """The estimated cost of an evaluation. Timing it would make results machine-dependent."""
        event_arrays = (term.points for term in self.likelihood.data.external)
        event_count = sum(points.shape[1] for points in event_arrays if points is not None)
        function_cost = FUNCTION_TERM_COST * len(self.likelihood.data.functions)
        return 8 + self.size + event_count // 10 + function_cost

    def summarize_events(self) -> TargetDensity | None:
        """Return the target with events replaced by weighted points, or None if none are."""
        data = self.likelihood.data
        if all(term.summary is term for term in data.external):
            return None
        summaries = tuple(term.summary for term in data.external)
        return TargetDensity(self.likelihood.with_terms(replace(data, external=summaries)))

    def matches_likelihood(self, other: TargetDensity, values: Floats) -> bool:
        """Return whether the likelihoods agree at evenly spaced rows of `values`."""
        points = np.tile(self.likelihood.start, (min(len(values), COMPARISON_POINT_COUNT), 1))
        points[:, self.free] = values[np.linspace(0, len(values) - 1, len(points), dtype=int)]
        pairs = ((self.likelihood.nll(point), other.likelihood.nll(point)) for point in points)
        return all(abs(first - second) < NLL_TOLERANCE for first, second in pairs)

    @cached_property
    def fit_likelihood(self) -> Likelihood:
        """The likelihood restricted to the bulk of the priors, which fits otherwise ignore."""
        likelihood = self.likelihood
        start, lower, upper = (
            likelihood.create_point(),
            likelihood.lower.copy(),
            likelihood.upper.copy(),
        )
        lower[self.free], upper[self.free] = self.lower, self.upper
        for axis in self.nonuniform_axes:
            if quantiles := self.priors[axis].quantiles:
                index = self.free[axis]
                lower[index], _, median, _, upper[index] = quantiles
                if not lower[index] < start[index] < upper[index]:
                    start[index] = median
            if (peaks := self.priors[axis].peaks) and quantiles:
                start[index] = peaks[0]  # a formula may be zero elsewhere
        start[self.free] = start.clip(lower, upper)[self.free]
        restricted = replace(likelihood, start=start, lower=lower, upper=upper)
        if self.nonuniform_axes and not Fitter(search="local").try_minimize(restricted).is_feasible:
            lower, upper = lower.copy(), upper.copy()  # the data force a prior into its far tail
            lower[self.free], upper[self.free] = self.lower, self.upper
        return replace(restricted, lower=lower, upper=upper)

    def compute_log_prior(self, point: Floats, axes: Iterable[int]) -> float:
        return sum(
            self.priors[axis].evaluate_log_density(point.item(self.free[axis])) for axis in axes
        )

    def open_density(
        self, axes: AxisTransforms, metric: Metric
    ) -> AbstractContextManager[PosteriorDensity]:
        """Open a single-threaded evaluator of the posterior in these coordinates."""
        columns, linear_map = axes.get_columns(self.free), metric.get_linear_map()
        return self.likelihood.open_posterior_density(columns, linear_map, self._prior_tape)


def compute_potentials(density: PosteriorDensity, points: Floats) -> Floats:
    return density.evaluate(points).potentials
