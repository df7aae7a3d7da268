"""The distribution of a statistic as weighted outcomes: plain toys, reweighted toys or a sum."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel._utils.gaussian import invert_log_normal_tail

MAX_TIE_TOLERANCE = 1e-5  # well above the fit error of a toy's likelihood ratio
BOUND_CONFIDENCE_LEVEL = 0.95


class ProbabilityEstimate(NamedTuple):
    """A probability, or a ratio of two. If `is_bound`, the toys gave only this upper bound."""

    log_value: float
    relative_error: float
    is_bound: bool = False

    @property
    def value(self) -> float:
        """The probability, at least the smallest normal float, so that 0 means impossible."""
        return (
            max(math.exp(self.log_value), sys.float_info.min) if self.log_value > -math.inf else 0.0
        )

    @property
    def error(self) -> float:
        return self.value * self.relative_error

    @property
    def z(self) -> float:
        """The one-sided significance, and 0 for a probability of a half or more."""
        return invert_log_normal_tail(self.log_value) if self.log_value < math.log(0.5) else 0.0

    def compute_z_error(self, z: float) -> float:
        derivative = (
            math.sqrt(2 * math.pi) * math.exp(self.log_value + z * z / 2)
            if self.relative_error
            else 0
        )
        return derivative * self.relative_error


@dataclass(frozen=True, eq=False)
class Distribution:
    """Weighted values. `strata` has the toy count of each ensemble; an exact sum has none."""

    values: Floats
    log_weights: Floats  # normalised
    strata: tuple[int, ...]

    @classmethod
    def from_toys(cls, values: Floats) -> Distribution:
        return cls(values, np.full(len(values), -math.log(len(values))), (len(values),))

    @classmethod
    def from_log_weights(
        cls, values: Floats, log_weights: Floats, strata: tuple[int, ...]
    ) -> Distribution:
        return cls(values, log_weights - compute_log_sum(log_weights), strata)

    @cached_property
    def weights(self) -> Floats:
        return np.exp(self.log_weights)

    @cached_property
    def _base_tie_tolerance(self) -> float:
        finite = self.values[np.isfinite(self.values)]
        return min(MAX_TIE_TOLERANCE, 1e-4 * float(finite.std())) if finite.size else 0.0

    @property
    def sampling(self) -> str:
        return ("exact", "plain", "importance")[min(len(self.strata), 2)]

    def get_tie_tolerance(self, threshold: float) -> float:
        return (
            self._base_tie_tolerance + 1e-12 * abs(threshold) if math.isfinite(threshold) else 0.0
        )

    def is_in_tail(self, threshold: float) -> NDArray[np.bool_]:
        """Which outcomes are at or above the threshold. Ties count, within a tolerance."""
        return self.values >= threshold - self.get_tie_tolerance(threshold)

    def estimate_tail(self, threshold: float) -> ProbabilityEstimate:
        """Return P(statistic >= `threshold`), or its upper bound if no toy reaches that."""
        log_probability, influence = self._compute_log_probability(self.is_in_tail(threshold))
        if log_probability == -math.inf and self.strata:
            return ProbabilityEstimate(
                math.log(1 - (1 - BOUND_CONFIDENCE_LEVEL) ** (1 / self.strata[0])), 1.0, True
            )
        return ProbabilityEstimate(log_probability, self._compute_relative_error(influence))

    def compute_signed_z(self, threshold: float) -> float:
        """Return the Z of the tail. If it has all outcomes, half of the lowest is excluded."""
        is_in_tail = self.is_in_tail(threshold)
        if (tail := self.estimate_tail(threshold)).value < 0.5:
            return tail.z
        if (log_complement := self._compute_log_probability(~is_in_tail)[0]) == -math.inf:
            is_tied = self.values <= threshold + self.get_tie_tolerance(threshold)
            log_complement = (
                self._compute_log_probability(is_tied)[0]
                if self.weights[is_tied].any()
                else -math.log(len(is_tied))
            )
            log_complement -= math.log(2)
        return -invert_log_normal_tail(log_complement) + 0.0

    def estimate_probability(self, is_selected: NDArray[np.bool_]) -> ProbabilityEstimate:
        log_probability, influence = self._compute_log_probability(is_selected)
        return ProbabilityEstimate(log_probability, self._compute_relative_error(influence))

    def compute_log_tail(self, threshold: float) -> float:
        return compute_log_sum(self.log_weights[self.is_in_tail(threshold)])

    def estimate_tail_ratio(
        self, other: Distribution, threshold: float, elasticity: float = 0.0
    ) -> ProbabilityEstimate:
        """This tail over that of the same outcomes with other weights, and at most 1.

        If `threshold` is a quantile of `other`, `elasticity` is d ln(ratio) / d ln(its tail).
        """
        is_in_tail = self.is_in_tail(threshold)
        (log_numerator, numerator_influence), (log_denominator, denominator_influence) = (
            self._compute_log_probability(is_in_tail),
            other._compute_log_probability(is_in_tail),
        )
        log_ratio = (
            min(log_numerator - log_denominator, 0.0)
            if log_numerator > -math.inf
            else log_numerator
        )
        return ProbabilityEstimate(
            log_ratio,
            self._compute_relative_error(
                numerator_influence - (1 + elasticity) * denominator_influence
            ),
        )

    def get_upper_quantile(self, probability: float) -> float:
        """Return the highest value whose tail probability is at least `probability`."""
        descending_values, tails = self._survival_table
        return float(descending_values[np.searchsorted(tails[:-1], probability * (1 - 1e-11))])

    def estimate_tail_error(self, probability: float) -> float:
        """Return the binomial standard error of a tail with this probability."""
        return math.sqrt(probability * (1 - probability) * (self.weights @ self.weights)) * bool(
            self.strata
        )

    def choose_bin_edges(self, other: Distribution, bin_count: int = 50) -> Floats:
        """Return uniform bin edges that cover all but the far tails of both distributions."""
        quantiles = np.array(
            [
                distribution.get_upper_quantile(p)
                for distribution in (self, other)
                for p in (1e-4, 1 - 1e-4)
            ]
        )
        return np.histogram_bin_edges(quantiles[np.isfinite(quantiles)], bin_count)

    def compute_histogram(self, edges: Floats) -> tuple[float, ...]:
        """Return the probability of each bin. The outer bins include underflow and overflow."""
        clipped_values = self.values.clip(edges[0], edges[-1])
        return tuple(np.histogram(clipped_values, edges, weights=self.weights)[0].tolist())

    @cached_property
    def _survival_table(self) -> tuple[Floats, Floats]:
        order = np.argsort(-self.values, kind="stable")
        return self.values[order], np.cumsum(self.weights[order])

    def _compute_log_probability(self, is_selected: NDArray[np.bool_]) -> tuple[float, Floats]:
        """Return ln of the selected outcomes' weight, and each toy's influence on it."""
        log_probability = compute_log_sum(self.log_weights[is_selected])
        if is_selected.all() or log_probability == -math.inf:
            return 0.0 if is_selected.all() else log_probability, np.zeros(len(is_selected))
        conditional_weights = (
            np.exp(np.minimum(self.log_weights - log_probability, 0.0)) * is_selected
        )
        return min(log_probability, 0.0), conditional_weights - self.weights

    def _compute_relative_error(self, influence: Floats) -> float:
        strata = np.split(influence, np.cumsum(self.strata, dtype=int))[:-1]
        return math.sqrt(sum(len(stratum) * float(stratum.var()) for stratum in strata))


def compute_log_sum(log_values: Floats) -> float:
    largest = float(log_values.max(initial=-math.inf))
    return (
        largest + math.log(np.exp(log_values - largest).sum()) if largest > -math.inf else largest
    )
