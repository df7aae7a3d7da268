"""Bridge sampling (Meng and Wong 1996): the ratio of two densities' integrals, from draws of each.

A draw's score is the logarithm of the numerator density over the denominator density.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from specmodel._utils.array_types import Floats
from specmodel.bayes.chains import Chains
from specmodel.bayes.sampler import Draws
from specmodel.bayes.summary import BATCH_COUNT, compute_mean_noise
from specmodel.bayes.warmup import WarmUpWindow

PROPOSALS_PER_DRAW = 3  # a posterior draw costs ten times as much as a proposal


class RatioEstimate(NamedTuple):
    """The log ratio, and the per-batch error terms from the draws of each density."""

    log: float
    numerator_noise: Floats
    denominator_noise: Floats

    @property
    def error(self) -> float:
        return math.hypot(*self.numerator_noise, *self.denominator_noise)


class SampledPosterior(NamedTuple):
    """Posterior draws. Proposals are fitted to the warm-up draws alone, to avoid bias."""

    draws: Draws
    warm_up: WarmUpWindow

    @property
    def chains(self) -> Chains:
        return self.draws.chains


def estimate_ratio(numerator_scores: Floats, denominator_scores: Floats) -> RatioEstimate:
    """Solve the optimal bridge equation for the scores of each density's draws."""
    finite = numerator_scores[np.isfinite(numerator_scores)]
    log_ratio, log_size_ratio = (
        float(np.median(finite)) if len(finite) else 0.0,
        math.log(len(numerator_scores) / len(denominator_scores)),
    )
    for _ in range(500):
        denominator_weights, numerator_weights = (
            expit(denominator_scores - log_ratio + log_size_ratio),
            expit(log_ratio - numerator_scores - log_size_ratio),
        )
        if not (denominator_weights.sum() > 0 and numerator_weights.sum() > 0):
            return RatioEstimate(math.nan, *np.full((2, BATCH_COUNT), math.inf))
        log_ratio += (
            change := math.log(denominator_weights.sum()) - math.log(numerator_weights.sum())
        )
        if abs(change) < 1e-9:
            break
    return RatioEstimate(
        log_ratio,
        -compute_mean_noise(numerator_weights) / numerator_weights.mean(),
        compute_mean_noise(denominator_weights) / denominator_weights.mean(),
    )


class GaussianMixtureBridge:
    """Estimates the evidence against a mixture of unit Gaussians, one at each mode."""

    def __init__(self, posterior: SampledPosterior) -> None:
        self.draws, self.chains = posterior.draws, posterior.chains
        self.geometry = self.chains.geometry
        nearest = self.geometry.find_nearest_modes(posterior.warm_up.points)
        counts = np.bincount(nearest, minlength=len(self.geometry.modes)) + 1
        self.weights = counts / counts.sum()

    def estimate_ratio(self) -> RatioEstimate:
        return self.draws.compute_cached(self._compute_ratio)

    def _compute_ratio(self) -> RatioEstimate:
        log_mixture = self.draws.compute_scores(self._evaluate_mixture_at_values)
        posterior_scores = -self.draws.transitions["potential"].ravel() - log_mixture
        ratio = estimate_ratio(
            posterior_scores, self.draws.compute_scores(self._score_proposals).ravel()
        )
        scale = self.geometry.metric.log_determinant - self.chains.target.constant
        return ratio._replace(log=ratio.log + scale)

    def _score_proposals(self, values: Floats) -> Floats:
        geometry, rng = self.geometry, self.chains.rng
        centers = rng.choice(geometry.modes, PROPOSALS_PER_DRAW * len(values), p=self.weights)
        points = centers + rng.standard_normal(centers.shape)
        potentials = self.chains.evaluate(geometry.axes, geometry.metric, points).potentials
        return (-potentials - self._evaluate_mixture(points)).reshape(
            len(values), PROPOSALS_PER_DRAW
        )

    def _evaluate_mixture_at_values(self, values: Floats) -> Floats:
        return self._evaluate_mixture(self.geometry.to_points(values))

    def _evaluate_mixture(self, points: Floats) -> Floats:
        squares = np.array([((points - mode) ** 2).sum(axis=1) for mode in self.geometry.modes])
        log_components = np.log(self.weights)[:, None] - 0.5 * squares
        return np.logaddexp.reduce(log_components) - 0.5 * points.shape[1] * math.log(2 * math.pi)
