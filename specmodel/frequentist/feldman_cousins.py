"""Feldman-Cousins intervals: a value is accepted unless its likelihood ratio is in the tail."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy.special import pdtr, xlogy

from specmodel._utils.gaussian import compute_wilks_threshold
from specmodel.errors import UsageError
from specmodel.frequentist.exact import compute_exact_distributions, find_single_count_term
from specmodel.frequentist.inversion import Crossing, find_crossing
from specmodel.frequentist.statistics import ProfileRatio
from specmodel.frequentist.wilks_accuracy import summarize_score
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import Span, find_spans, may_be_disconnected
from specmodel.toys.distribution import Distribution, ProbabilityEstimate
from specmodel.toys.runner import ToyRunner

INFINITE_BOUND = 1e100  # replaces an infinite bound
MAX_EXACT_COUNT = 1000  # above it the exact interval is within 2% of the profile one
MIN_TAIL_TOYS = 5  # expected in the rejection region
#: Local minima are sought on grids over the profile intervals with these additions to Z.
BASIN_MARGINS, BASIN_GRID_SIZE = (1.0, 2.5), 9
MIN_BARRIER_HEIGHT = 1e-3  # of the statistic; a lower maximum is rounding error on a plateau
#: Past a crossing, values are tested while the p-value exceeds `OUTER_PROBE_SIZE` * (1 - cl).
OUTER_PROBE_RATIO, OUTER_PROBE_SIZE, MAX_OUTER_PROBES = 1.07, 0.8, 24
MAX_DISCRETE_SHIFT = 2.5  # in events
#: A critical value is reused if its square root over Wilks's is between these.
MIN_CRITICAL_RATIO, MAX_CRITICAL_RATIO = 0.8, 1.15
MIN_SMOOTH_COUNT = 3.0  # the effective count below which the critical value has large steps
#: Scales a common threshold's excess over Wilks's, since untested frequencies can have more.
COMMON_THRESHOLD_MARGIN = 1.2


class AcceptedSpan(NamedTuple):
    lower: Crossing
    upper: Crossing


class _Basin(NamedTuple):
    """A local minimum of the observed statistic, and the maxima or bounds on either side."""

    minimum: float
    edges: Span


def is_exact_sum_preferred(likelihood: Likelihood, index: int) -> bool:
    """Return whether the data on parameter `index` are one count, below `MAX_EXACT_COUNT`."""
    term = find_single_count_term(likelihood, [index])
    return term is not None and likelihood.data.values[term] < MAX_EXACT_COUNT


def find_feldman_cousins_spans(
    runner: ToyRunner,
    profile: Profile,
    cl: float,
    toy_count: int,
    *,
    reuse_critical_value: bool = False,
) -> list[AcceptedSpan]:
    """Return the sorted pieces of the confidence set: at most one for each local minimum.

    A piece runs from the lowest to the highest accepted value around its minimum, so it includes
    the narrow gaps that discrete counts cause, as Feldman and Cousins' tables do.

    With `reuse_critical_value`, an end that is close to that of Wilks's theorem needs one ensemble.
    """
    likelihood, [index] = profile.likelihood, profile.indices.tolist()
    if count := MonotonicCount.from_likelihood(likelihood, index):
        ends = count.compute_interval(likelihood, float(profile.center[0]), cl)
        return [AcceptedSpan(*(Crossing(end, 0.0) for end in ends))]
    if find_single_count_term(likelihood, [index]) is None:
        require_enough_toys(toy_count, cl)
    wilks_spans = find_spans(profile, compute_wilks_threshold(cl, 1))
    inversion = _TestInversion(runner, profile, cl, toy_count, wilks_spans, reuse_critical_value)
    spans: list[AcceptedSpan] = []
    for basin in _find_basins(profile, cl, wilks_spans):
        if basin.minimum != profile.center[0] and not inversion.is_accepted(basin.minimum):
            continue
        lower, upper = (inversion.find_end(basin.minimum, edge) for edge in basin.edges)
        if spans and spans[-1].upper.value >= lower.value:
            lower = spans.pop().lower
        spans.append(AcceptedSpan(lower, upper))
    return spans


def find_common_threshold_spans(
    runner: ToyRunner, profile: Profile, cl: float, toy_count: int
) -> list[AcceptedSpan]:
    """Return the set below one threshold: the largest critical value of up to four ensembles.

    A frequency has too many local minima for ensembles at each. The tested values are the ends of
    the piece with the best fit, and then the outer ends of the set that their threshold gives.
    """
    require_enough_toys(toy_count, cl)
    center, size = float(profile.center[0]), 1 - cl
    wilks_threshold = compute_wilks_threshold(cl, 1)
    thresholds = [(wilks_threshold, wilks_threshold)]  # each also one standard error higher

    def raise_threshold(ends: tuple[float, float]) -> list[Span]:
        for end in filter(math.isfinite, ends):
            if distribution := _test_value(runner, profile, end, toy_count).distribution:
                error = distribution.estimate_tail_error(size)
                critical, higher = (
                    wilks_threshold
                    + COMMON_THRESHOLD_MARGIN
                    * (distribution.get_upper_quantile(tail) - wilks_threshold)
                    for tail in (size, size - error)
                )
                thresholds.append((critical, higher))
        return find_spans(profile, max(thresholds)[0])

    spans = find_spans(profile, wilks_threshold)
    spans = raise_threshold(min(spans, key=lambda s: max(s.lower - center, center - s.upper)))
    spans = raise_threshold((spans[0].lower, spans[-1].upper))
    wider_ends = np.ravel(find_spans(profile, max(thresholds)[1]))

    def create_crossing(end: float) -> Crossing:
        return Crossing(end, float(np.abs(wider_ends - end).min()) if math.isfinite(end) else 0.0)

    return [AcceptedSpan(*map(create_crossing, span)) for span in spans]


def _find_basins(profile: Profile, cl: float, wilks_spans: list[Span]) -> list[_Basin]:
    """Split the range at the local maxima of the observed statistic."""
    likelihood, [index] = profile.likelihood, profile.indices.tolist()
    lower, upper = float(likelihood.lower[index]), float(likelihood.upper[index])
    if not may_be_disconnected(profile):
        return [_Basin(float(profile.center[0]), Span(lower, upper))]
    z, grid = math.sqrt(compute_wilks_threshold(cl, 1)), set[float]()
    for spans in (wilks_spans, *(find_spans(profile, (z + step) ** 2) for step in BASIN_MARGINS)):
        ends = [end for span in spans for end in span if math.isfinite(end)]
        for left, right in pairwise(ends):
            grid.update(np.linspace(left, right, BASIN_GRID_SIZE).tolist())
    statistics = {value: profile.compute_statistic(value) for value in sorted(grid)}
    center = float(profile.center[0])
    statistics[center] = -math.inf  # the minimum of its basin, whatever the rounding
    minima, edges, highest = [min(statistics)], [lower], min(statistics)
    for value, statistic in sorted(statistics.items()):
        if statistics[highest] > max(statistics[minima[-1]], statistic, 0) + MIN_BARRIER_HEIGHT:
            edges.append(highest)
            minima.append(highest := value)
        elif statistic < statistics[minima[-1]]:
            minima[-1] = highest = value
        elif statistic > statistics[highest]:
            highest = value
    return [
        _Basin(minimum, Span(*ends))
        for minimum, ends in zip(minima, pairwise([*edges, upper]), strict=True)
    ]


@dataclass
class _TestInversion:
    """Finds where the p-value falls to 1 - `cl`, with one ensemble for each tested value."""

    runner: ToyRunner
    profile: Profile
    cl: float
    toy_count: int
    wilks_spans: list[Span]
    reuse_critical_value: bool
    _tests: dict[float, _ValueTest] = field(default_factory=dict)

    def run_test(self, value: float) -> _ValueTest:
        if value not in self._tests:
            self._tests[value] = _test_value(self.runner, self.profile, value, self.toy_count)
        return self._tests[value]

    def is_accepted(self, value: float) -> bool:
        return self.run_test(value).p_value.value > 1 - self.cl

    def find_end(self, origin: float, edge: float) -> Crossing:
        """Return the last accepted value from the accepted `origin` towards `edge`."""
        side, max_distance = math.copysign(1, edge - origin), abs(edge - origin)
        span = min(self.wilks_spans, key=lambda s: max(s.lower - origin, origin - s.upper))
        wilks_end = span.upper if side > 0 else span.lower
        if not max_distance or (math.isinf(wilks_end) and math.isinf(edge)):
            return Crossing(edge, 0.0)
        guess = side * (wilks_end - origin) if span.lower <= origin <= span.upper else 0.0
        if 0 < guess < max_distance and (end := self._apply_critical_value(origin, guess * side)):
            return end if side * (edge - end.value) > 0 else Crossing(edge, 0.0)
        guess = guess or float(self.profile.estimate_errors()[0])

        def estimate_at_distance(distance: float) -> ProbabilityEstimate:
            value = edge if distance >= max_distance else origin + side * distance
            return self.run_test(value).p_value

        size, distances = 1 - self.cl, list[float]()
        while crossing := find_crossing(
            estimate_at_distance, size, guess, cached_values=distances, max_x=max_distance
        ):
            end = Crossing(origin + side * crossing.value, crossing.error)
            if not crossing.value or not self._is_discrete(end.value):
                return end
            # With discrete counts the p-value can rise above `size` again, farther out.
            distance = max([crossing.value, *distances])
            for _ in range(MAX_OUTER_PROBES):
                distance = min(distance * OUTER_PROBE_RATIO, max_distance)
                p_value = estimate_at_distance(distance)
                if p_value.value < OUTER_PROBE_SIZE * size:
                    return end
                if p_value.value - 2 * p_value.error > size:
                    break
            else:
                return end
            distances = [distance]
        return Crossing(edge, 0.0)

    def _is_discrete(self, value: float) -> bool:
        """Return whether few events separate the expectations at `value` and at the best fit."""
        profile, fit = self.profile, self.profile.fit_at(value)
        summary = summarize_score(profile.likelihood, profile.best.point, fit.point)
        return summary.effective_count * summary.variance < MAX_DISCRETE_SHIFT**2

    def _apply_critical_value(self, origin: float, offset: float) -> Crossing | None:
        """Return the end at which the statistic is the critical value at `origin + offset`.

        Return None unless that value and the distribution near it are close to Wilks's, since
        only then does it change little between the two ends.
        """
        profile, size = self.profile, 1 - self.cl
        if not self.reuse_critical_value:
            return None
        distribution = self.run_test(origin + offset).distribution
        if distribution is None or not distribution.strata:
            return None
        # Uneven spacings of these quantiles reveal ties, and outcomes that nearly tie.
        tails = size + min(size, self.cl) * np.array([1 / 2, 1 / 6, 0, -1 / 6, -1 / 2])
        roots = np.sqrt([distribution.get_upper_quantile(tail) for tail in tails])
        wilks_roots = np.sqrt([compute_wilks_threshold(1 - tail, 1) for tail in tails])
        spacing_ratios = np.diff(roots) / np.diff(wilks_roots)
        point = profile.fit_at(origin + offset).point
        summary = summarize_score(profile.likelihood, profile.best.point, point)
        if not (
            MIN_CRITICAL_RATIO < roots[2] / wilks_roots[2] < MAX_CRITICAL_RATIO
            and (np.abs(np.log2(spacing_ratios.clip(1e-9))) < 1).all()
            and distribution.estimate_tail(roots[2] ** 2).value < size + min(size, self.cl) / 12
            and summary.effective_count > MIN_SMOOTH_COUNT
        ):
            return None
        origins, direction = np.array([origin]), np.array([offset])
        distance = profile.find_crossing_distance(origins, direction, roots[2] ** 2, 1.0)
        if not 0 < distance < MAX_CRITICAL_RATIO**2:
            return None
        end = profile.clip_to_bounds(origins + distance * direction).tolist()
        derivative = profile.compute_root_statistic([origin + offset], direction)[1]
        if not derivative > 0:
            return None
        root_error = distribution.estimate_tail_error(size) * np.ptp(roots) / np.ptp(tails)
        return Crossing(end[0], float(abs(offset) * root_error / derivative))


class _ValueTest(NamedTuple):
    p_value: ProbabilityEstimate
    distribution: Distribution | None  # None if the data are impossible at the value


def estimate_p_value(runner: ToyRunner, profile: Profile, value: float) -> ProbabilityEstimate:
    """Toys are made with the nuisance parameters at their best fit for this value."""
    return _test_value(runner, profile, value, runner.options.toys).p_value


def _test_value(runner: ToyRunner, profile: Profile, value: float, toy_count: int) -> _ValueTest:
    likelihood, indices, fit = profile.likelihood, profile.indices.tolist(), profile.fit_at(value)
    if not fit.is_feasible:
        return _ValueTest(ProbabilityEstimate(-math.inf, 0.0), None)
    statistic = ProfileRatio(indices, fit.point, likelihood.bounds)
    if (term := find_single_count_term(likelihood, indices)) is not None:
        [distribution] = compute_exact_distributions(
            likelihood, runner.fitter, term, statistic, [fit.point]
        )
    else:
        distribution = Distribution.from_toys(
            runner.run_ensemble("tested", fit.point, statistic, toy_count)
        )
    return _ValueTest(distribution.estimate_tail(runner.compute_observed(statistic)), distribution)


def require_enough_toys(toy_count: int, cl: float) -> None:
    if toy_count < (min_toy_count := math.ceil(MIN_TAIL_TOYS / (1 - cl) - 1e-6)):
        raise UsageError(
            f"{toy_count} toys are too few for a level of {cl:.9g}; use at least {min_toy_count}."
        )


@dataclass(frozen=True)
class MonotonicCount:
    """A single count whose mean is monotonic in the only floating parameter."""

    term: int
    index: int
    first_mean: float  # at the lower end of the parameter's range
    last_mean: float

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, index: int) -> MonotonicCount | None:
        if (term := find_single_count_term(likelihood, [index])) is None:
            return None
        lower, upper = (
            max(likelihood.lower[index], -INFINITE_BOUND),
            min(likelihood.upper[index], INFINITE_BOUND),
        )
        steps = np.geomspace(1e-30, 1e30, 121)  # for a parameter in any unit
        probes = [*np.linspace(lower, upper, 21), *steps, *-steps]
        means = [
            _compute_mean(likelihood, term, index, x)
            for x in np.unique(np.clip(probes, lower, upper))
        ]
        differences = np.diff(np.clip(means, 0, INFINITE_BOUND))
        is_monotonic = differences.any() and ((differences >= 0).all() or (differences <= 0).all())
        return (
            cls(term, index, *np.clip([means[0], means[-1]], 0, INFINITE_BOUND))
            if is_monotonic
            else None
        )

    def find_accepted_means(self, count: float, cl: float) -> tuple[float, float]:
        """Return the lowest and the highest mean whose acceptance region contains `count`."""
        lowest, highest = sorted((self.first_mean, self.last_mean))
        return _find_extreme_accepted_mean(
            count, lowest, highest, cl, -1
        ), _find_extreme_accepted_mean(count, lowest, highest, cl, 1)

    def compute_interval(self, likelihood: Likelihood, center: float, cl: float) -> list[float]:
        lowest, highest = self.find_accepted_means(likelihood.data.values[self.term], cl)

        def is_accepted(value: float) -> bool:
            return lowest <= _compute_mean(likelihood, self.term, self.index, value) <= highest

        endpoints = []
        for bound in (likelihood.lower[self.index], likelihood.upper[self.index]):
            finite_bound = min(max(bound, -INFINITE_BOUND), INFINITE_BOUND)
            inside, step = (
                center,
                math.copysign(1e-6 * abs(center) or 1 / INFINITE_BOUND, bound - center),
            )
            while abs(step) < abs(finite_bound - center) and is_accepted(center + step):
                inside, step = center + step, 16 * step
            outside = center + step if abs(step) < abs(finite_bound - center) else finite_bound
            endpoints.append(
                float(bound)
                if is_accepted(finite_bound)
                else _bisect_boundary(is_accepted, inside, outside)
            )
        return endpoints


def _compute_mean(likelihood: Likelihood, term: int, index: int, value: float) -> float:
    point = likelihood.create_point()
    point[index] = value
    return float(likelihood.compute_means(point)[term])


def _find_extreme_accepted_mean(
    count: float, lowest: float, highest: float, cl: float, side: int
) -> float:
    """Return the extreme mean on `side` at which outcomes ranked above `count` sum to under `cl`.

    Those outcomes are consecutive and start next to `count`. One is added at each of a series
    of means with a closed form, and the result is at or just past one of these means.
    """

    def compute_max_log_likelihood(counts: np.ndarray) -> np.ndarray:
        best = np.clip(counts, lowest, highest)
        return xlogy(counts, best) - best

    def compute_cdf(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
        return np.where(counts < 0, 0.0, pdtr(np.maximum(counts, 0), means))

    def is_accepted(first_outside: np.ndarray, means: np.ndarray) -> np.ndarray:
        edge = math.floor(count) if side > 0 else math.ceil(count) - 1
        return (
            side
            * (compute_cdf(first_outside - (side > 0), means) - compute_cdf(np.array(edge), means))
            < cl
        )

    best = min(max(count, lowest), highest)
    outcomes = round(best) + side * np.arange(-1.0, 30 * (math.sqrt(best) + 3))
    outcomes = outcomes[(side * (outcomes - count) > 0) & (outcomes >= 0)]
    tie_means = np.exp(
        (compute_max_log_likelihood(outcomes) - compute_max_log_likelihood(np.array(count)))
        / (outcomes - count)
    )
    means = np.array([best, *tie_means.clip(lowest, highest), highest if side > 0 else lowest])
    outcomes = np.array([count, *outcomes, INFINITE_BOUND**2 if side > 0 else -1])
    last = np.flatnonzero([True, *is_accepted(outcomes[1:], means[1:])])[-1]
    if last == len(means) - 1:
        return float(means[last])
    return _bisect_boundary(
        lambda m: bool(is_accepted(outcomes[last + 1], np.array(m))), *means[last : last + 2]
    )


def _bisect_boundary(is_accepted: Callable[[float], bool], inside: float, outside: float) -> float:
    for _ in range(48):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_accepted(middle) else (inside, middle)
    return float(inside)
