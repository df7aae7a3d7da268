"""CLs at any tested value from one set of toys.

The toys come from a few ensembles, and are reweighted to each tested value as in `mixture`. Each
is fitted at a few nodes, between which its q-tilde and its density are interpolated. The basis,
1, ln mu, mu and mu^2, is exact for a Gaussian measurement and for a count without background.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError, ConvergenceError
from specmodel.frequentist.asymptotic import ExclusionTest
from specmodel.frequentist.calibration import MAX_LIMIT_ERROR, has_precise_z, list_toy_counts
from specmodel.frequentist.exclusion import ToyCls, ToyLimits, find_toy_limits, fit_tested_value
from specmodel.frequentist.statistics import compute_twice_difference, fix_in_bounds
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Bounds
from specmodel.toys.batch import ToyBatch
from specmodel.toys.distribution import Distribution, compute_log_sum
from specmodel.toys.runner import ToyRunner

STENCIL_SIZE = 4
MAX_NODE_RATIO = 2.0  # of adjacent nodes
MAX_EXTRAPOLATION_RATIO = 1.3
#: The interpolated q-tilde of the data must be this close to the fitted one: about 1% of a limit.
Q_TOLERANCE = 0.08
#: Above this q the data are excluded anyway, and a fraction of the difference is allowed too.
EXCLUDED_Q, EXCLUDED_Q_FRACTION = 6.0, 0.1
#: An excess or a deficit gets an ensemble of its own if it is this large, in -2 ln of a ratio.
MIN_DEVIATION = 1.5
#: The ensemble for a deficit keeps at least this fraction of each mean.
MIN_MEAN_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class _ReweightedDistribution(Distribution):
    """Has the normalization of `reference`, so the toys need to cover only its upper tail."""

    reference: Distribution

    def _compute_log_probability(self, is_selected: NDArray[np.bool_]) -> tuple[float, Floats]:
        log_probability = compute_log_sum(self.log_weights[is_selected])
        if is_selected.all() or log_probability == -math.inf:
            return super()._compute_log_probability(is_selected)
        shares = np.exp(np.where(is_selected, self.log_weights - log_probability, -math.inf))
        return min(log_probability, 0.0), shares - self.reference.weights


@dataclass(frozen=True)
class _NodeStatistic:
    """A toy's best POI value, its q at each node, and its log density at nodes and sources."""

    index: int
    nodes: Sequence[Floats]
    sources: Sequence[Floats]
    bounds: Bounds

    def __call__(self, toys: ToyBatch) -> Floats:
        fits, offsets = [], np.zeros(1)
        for node in self.nodes:
            bounds = fix_in_bounds(self.bounds, [self.index], node)
            fits.append(toys.fit_all((node + offsets).clip(*bounds), bounds))
            offsets = np.where(np.isfinite(fits[-1].values)[:, None], fits[-1].points - node, 0.0)
        values = np.array([fit.values for fit in fits])
        starts = np.array([fit.points for fit in fits])[values.argmin(axis=0), range(len(toys))]
        best = toys.fit_all(starts, self.bounds)
        return np.column_stack(
            [
                best.points[:, self.index],
                *compute_twice_difference(values, best.values),
                *(-toys.compute_nll(point) for point in (*self.nodes, *self.sources)),
            ]
        )


class ReweightedToys:
    """Toys that give CLs from `low` to `high`, which may be equal."""

    def __init__(
        self, runner: ToyRunner, test: ExclusionTest, low: float, high: float, toy_count: int
    ) -> None:
        self._profile = profile = test.observed
        likelihood, [index] = profile.likelihood, profile.indices.tolist()
        self._nodes = np.array([low])
        if low < high:
            node_count = 1 + math.ceil(math.log(high / low, MAX_NODE_RATIO))
            self._nodes = np.geomspace(low, high, max(node_count, STENCIL_SIZE))
        points = [fit_tested_value(profile, mu).point for mu in self._nodes.tolist()]
        sources = {"null": test.null.point, "signal": points[len(points) // 2]}
        if (data_point := _find_point_near_data(test, points[0])) is not None:
            sources["best fit"] = data_point
        lower, upper = (bound.copy() for bound in likelihood.bounds)
        if upper[index] <= high:
            upper[index] = math.inf
        statistic = _NodeStatistic(index, points, list(sources.values()), (lower, upper))
        data = np.array([likelihood.data.values])
        fitter = replace(runner.fitter, search=profile.fitter.search)
        self._observed = statistic(ToyBatch(likelihood, fitter, data, likelihood.start))
        if np.isnan(self._observed).any():
            raise ConvergenceError("the statistic has no value for the data.")
        self._runner, self._statistic, self._sources = runner, statistic, sources
        self._parts: list[Floats] = []
        self._toy_count = 0
        self.extend_to(toy_count)

    def extend_to(self, toy_count: int) -> None:
        """Add toys until each ensemble has `toy_count`."""
        if toy_count == self._toy_count:
            return
        runner, sources, added_count = self._runner, self._sources, toy_count - self._toy_count
        runner.plan_toys(len(sources) * added_count)
        for name, point in sources.items():
            stream = f"{name} from {self._toy_count}"
            self._parts.append(runner.run_ensemble(stream, point, self._statistic, added_count))
        self._toy_count = toy_count
        self._strata, self._rows = tuple(map(len, self._parts)), np.concatenate(self._parts)
        log_counts = np.log(np.reshape(self._strata, (-1, len(sources))).sum(axis=0))
        log_densities = self._rows[:, -len(sources) :]
        log_mixture = np.logaddexp.reduce(log_densities + log_counts, axis=1)
        log_mixture += compute_log_sum(log_densities[:, 0] - log_mixture)
        self._null_log_weights = log_densities[:, 0] - log_mixture
        self._node_log_weights = self._rows[:, 1 + len(self._nodes) : -len(sources)]
        self._node_log_weights = self._node_log_weights - log_mixture[:, None]

    def can_interpolate(self, mu: float) -> bool:
        """Whether `mu` is near the nodes, and the interpolation reproduces the fit of the data."""
        low, high = self._nodes[[0, -1]]
        if not low / MAX_EXTRAPOLATION_RATIO <= mu <= high * MAX_EXTRAPOLATION_RATIO:
            return False
        [q], fitted_q = self._compute_q(self._observed, mu), self._profile.compute_statistic(mu)
        tolerance = Q_TOLERANCE + EXCLUDED_Q_FRACTION * max(abs(q) - EXCLUDED_Q, 0.0)
        return abs(abs(q) - fitted_q) <= tolerance < math.inf

    def compute_cls(self, mu: float) -> ToyCls:
        values = self._compute_q(self._rows, mu)
        background = Distribution(values, self._null_log_weights, self._strata)
        log_weights = -self._interpolate(-self._node_log_weights, mu)
        with_signal = _ReweightedDistribution(values, log_weights, self._strata, background)
        return ToyCls(float(self._compute_q(self._observed, mu)[0]), with_signal, background)

    def _compute_q(self, rows: Floats, mu: float) -> Floats:
        """Data and toys share this interpolation, so that ties stay ties."""
        q = self._interpolate(rows[:, 1 : 1 + len(self._nodes)], mu).clip(0)
        return np.where(rows[:, 0] > mu, -q, q)

    def _interpolate(self, columns: Floats, mu: float) -> Floats:
        """`columns` has a value at each node. A row that is infinite near `mu` gives infinity."""
        if len(self._nodes) == 1:
            return columns[:, 0]
        stencil = np.abs(np.log(self._nodes / mu)).argsort()[:STENCIL_SIZE]
        x = self._nodes[stencil] / mu
        coefficients = np.linalg.solve([np.ones_like(x), np.log(x), x, x * x], [1.0, 0.0, 1.0, 1.0])
        with np.errstate(invalid="ignore"):
            values = (columns[:, stencil] * coefficients).sum(axis=1)
        return np.where(np.isfinite(values), values, math.inf)


def _find_point_near_data(test: ExclusionTest, tested_point: Floats) -> Floats | None:
    """Return a point whose toys resemble the data, or None if those of the null do.

    For a deficit it lies beyond the null as seen from `tested_point`, at a negative signal.
    """
    profile, null = test.observed, test.null
    if profile.center[0] > 0:
        return profile.best.point if profile.compute_statistic(0.0) > MIN_DEVIATION else None
    likelihood = profile.likelihood
    lower, upper = (bound.copy() for bound in likelihood.bounds)
    lower[profile.indices] = -math.inf
    if likelihood.data.functions:  # A user's function may be undefined outside its ranges.
        return None
    best_point, best_value = None, null.value - MIN_DEVIATION / 2
    for distance in np.geomspace(0.1, 30, 40):
        point = (null.point + distance * (null.point - tested_point)).clip(lower, upper)
        if not _can_generate_at(likelihood, point, null.point):
            break
        if (
            value := likelihood.evaluate_batch(likelihood.data.values[None], point)[0]
        ) < best_value:
            best_point, best_value = point, value
        elif best_point is not None:
            break
    return best_point


def _can_generate_at(likelihood: Likelihood, point: Floats, null_point: Floats) -> bool:
    try:
        means, null_means = map(likelihood.compute_valid_means, (point, null_point))
    except AnalysisError:
        return False
    is_too_low = likelihood.structure.is_poisson & (means < MIN_MEAN_FRACTION * null_means)
    return not is_too_low.any() and not likelihood.find_density_problem(point)


class ReweightedCls:
    """CLs as a function of mu. Where one set of toys does not reach, it draws another."""

    def __init__(
        self, runner: ToyRunner, test: ExclusionTest, low: float, high: float, toy_count: int
    ) -> None:
        self._runner, self._test, self.toy_count = runner, test, toy_count
        self._toy_sets = [ReweightedToys(runner, test, low, high, toy_count)]

    def __call__(self, mu: float) -> ToyCls:
        for toys in self._toy_sets:
            if toys.can_interpolate(mu):
                toys.extend_to(self.toy_count)
                return toys.compute_cls(mu)
        # `mu` is the second of four nodes, so the result there is not interpolated.
        toys = ReweightedToys(self._runner, self._test, mu / 1.2, mu * 1.2**2, self.toy_count)
        self._toy_sets.append(toys)
        return toys.compute_cls(mu)


def compute_reweighted_cls(runner: ToyRunner, test: ExclusionTest, mu: float) -> tuple[ToyCls, int]:
    """Return CLs at `mu`, and the toys in each ensemble that the target precision needed."""
    toy_counts = list_toy_counts(runner.likelihood, runner.options)
    toys = ReweightedToys(runner, test, mu, mu, toy_counts[0])
    for toy_count in toy_counts:
        toys.extend_to(toy_count)
        result = toys.compute_cls(mu)
        if all(map(has_precise_z, (result.estimate_observed(), result.estimate_expected()[2]))):
            break
    return result, toy_count


def find_reweighted_limits(
    runner: ToyRunner, test: ExclusionTest, size: float, guesses: Sequence[float | None]
) -> tuple[ToyLimits, int]:
    """Return the limits, and the toys in each ensemble that the target precision needed.

    `guesses` are the asymptotic observed limit and band.
    """
    # No CLs limit from toys is far below the band, but an excess may be far above it.
    observed, *band = guesses
    known_values = [value for value in band if value] or [observed or 1.0]
    low, high = min(known_values), max(known_values)
    if observed and observed < MAX_NODE_RATIO * high:
        low, high = min(low, observed), max(high, observed)
    toy_counts = list_toy_counts(runner.likelihood, runner.options)
    compute_cls = ReweightedCls(runner, test, 1.1 * low, 1.4 * high, toy_counts[0])
    for toy_count in toy_counts:
        compute_cls.toy_count = toy_count
        result = find_toy_limits(compute_cls, size, guesses)
        estimates = [(result.limits[i] or 0.0, result.errors[i] or 0.0) for i in (0, 3)]
        if all(error <= MAX_LIMIT_ERROR * value for value, error in estimates):
            break
    return result, toy_count
