"""Coverage rules as statistics: 1 for a toy whose confidence set contains the truth, else 0."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.gaussian import compute_wilks_threshold
from specmodel.errors import UsageError, suggest_name
from specmodel.expressions import parse_formula
from specmodel.frequentist.feldman_cousins import (
    MonotonicCount,
    estimate_p_value,
    is_exact_sum_preferred,
)
from specmodel.frequentist.statistics import ProfileRatio
from specmodel.frequentist.wilks_accuracy import is_wilks_accurate
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import find_spans
from specmodel.results import LazyMapping
from specmodel.toys.batch import ToyBatch
from specmodel.toys.ensemble import hash_likelihood_state
from specmodel.toys.options import ToyOptions
from specmodel.toys.runner import ToyRunner

#: Given a likelihood with one toy's data, and the true values by name: does the statement hold?
CoverageRule = Callable[[Likelihood, Mapping[str, float]], bool]


def _iter_with_truth(toys: ToyBatch) -> Iterator[tuple[Likelihood, Floats]]:
    return zip(toys, np.broadcast_to(toys.truth, (len(toys), toys.truth.shape[-1])), strict=True)


@dataclass(frozen=True)
class WilksCoverage:
    """The profile likelihood ratio of the true values is within a threshold."""

    indices: list[int]
    threshold: float

    def __call__(self, toys: ToyBatch) -> Floats:
        ratio = ProfileRatio(self.indices, toys.truth, toys.likelihood.bounds)(toys)
        return np.heaviside(self.threshold - ratio, 1.0)


@dataclass(frozen=True)
class ExactFeldmanCousinsCoverage:
    count: MonotonicCount
    cl: float
    _accepted_means: dict[float, tuple[float, float]] = field(
        default_factory=dict
    )  # a scan repeats counts

    def __call__(self, toys: ToyBatch) -> Floats:
        counts, inverse_indices = np.unique(toys.values[:, self.count.term], return_inverse=True)
        for count in set(counts) - self._accepted_means.keys():
            self._accepted_means[count] = self.count.find_accepted_means(count, self.cl)
        lowest, highest = np.transpose([self._accepted_means[count] for count in counts])
        means = [
            toys.likelihood.compute_means(p)[self.count.term] for p in np.atleast_2d(toys.truth)
        ]
        return ((lowest[inverse_indices] <= means) & (means <= highest[inverse_indices])).astype(
            float
        )


@dataclass(frozen=True)
class ToyFeldmanCousinsCoverage:
    """Runs an inner ensemble for each toy, at the true value only, which decides coverage.

    With `keep_accurate_profile`, a toy takes the profile interval where `interval` would.
    """

    poi: str
    cl: float
    toy_count: int
    seed: int
    keep_accurate_profile: bool = False

    def __call__(self, toys: ToyBatch) -> Floats:
        covered, index = [], toys.likelihood.index(self.poi)
        threshold = compute_wilks_threshold(self.cl, 1)
        for toy, truth in _iter_with_truth(toys):
            profile = Profile(toy, [self.poi], toys.fitter, toys.fitter.try_minimize(toy, truth))
            if self.keep_accurate_profile and not is_exact_sum_preferred(toy, index):
                spans = find_spans(profile, threshold)
                if is_wilks_accurate(profile, spans, threshold):
                    covered.append(any(low <= truth[index] <= high for low, high in spans))
                    continue
            # Seed from the toy's data: a shared stream would correlate the sampling errors.
            seed = self.seed + int(hash_likelihood_state(toy), 16)
            options = ToyOptions(toys=self.toy_count, seed=seed, workers=1)
            with ToyRunner(toy, toys.fitter, options) as runner:
                p_value = estimate_p_value(runner, profile, truth[index])
            covered.append(p_value.value > 1 - self.cl)
        return np.array(covered, float)


@dataclass(frozen=True)
class FormulaIntervalCoverage:
    """A formula may name a channel (its total count), a bin as `channel[0]`, or a measurement."""

    index: int
    lower: str | float
    upper: str | float

    def __call__(self, toys: ToyBatch) -> Floats:
        lower, upper, covered = parse_formula(self.lower), parse_formula(self.upper), []
        for toy, truth in _iter_with_truth(toys):
            observed = toy.observed()
            data = {
                name: _get_observed_value(toy, observed, name)
                for name in (*lower.names, *upper.names)
            }
            covered.append(lower.evaluate(data) <= truth[self.index] <= upper.evaluate(data))
        return np.array(covered, float)


def validate_formula(formula: str) -> str:
    parse_formula(formula)
    return formula


def _get_observed_value(toy: Likelihood, observed: Mapping[str, Floats], name: str) -> float:
    if isinstance(observed.get(name), dict):
        return toy.events(name).total
    if name in observed:
        return float(np.sum(observed[name]))
    channel, _, index_text = name.removesuffix("]").rpartition("[")
    bins = observed.get(channel)
    if isinstance(bins, np.ndarray) and index_text.isdecimal() and int(index_text) < len(bins):
        return float(bins[int(index_text)])
    remedy = suggest_name(name, observed) or f" It has {', '.join(observed)}."
    raise UsageError(f"the model has no channel, bin or auxiliary measurement {name!r}.{remedy}")


@dataclass(frozen=True)
class UserRuleCoverage:
    rule: CoverageRule

    def __call__(self, toys: ToyBatch) -> Floats:
        index = toys.likelihood.structure.index
        results = [
            self.rule(toy, LazyMapping(index, truth.item)) for toy, truth in _iter_with_truth(toys)
        ]
        for result in results:
            if np.size(result) != 1 or np.asarray(result).dtype != bool:
                raise UsageError(f"the rule gave {result!r}; it must give True or False.")
        return np.array([bool(result) for result in results], float)
