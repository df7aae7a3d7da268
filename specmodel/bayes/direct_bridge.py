"""Bridge sampling directly between two posteriors, which estimates their Bayes factor.

With hundreds of nuisance parameters a posterior is far from Gaussian, but close to the shifted
posterior of a similar hypothesis. Both are embedded in a joint space: the common parameters, and
the *extras* that float in only one. The other posterior has a unit Gaussian in each extra.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from specmodel._utils.array_types import Floats
from specmodel.bayes.bridge import RatioEstimate, SampledPosterior, estimate_ratio
from specmodel.bayes.metric import create_identity_metric
from specmodel.bayes.transforms import AxisTransforms
from specmodel.likelihood.posterior_density import PotentialEvaluation

MAX_EXTRA_PARAMETERS = 16
FIT_DRAW_COUNT = 320  # of each posterior
MAX_NEWTON_STEPS = 8
MIN_OVERLAP_GAIN = 1.01  # the overlap after a step, over that before


class JointDraws(NamedTuple):
    common: Floats  # positions along the null hypothesis's axes
    extras: Floats  # a column of ones comes first, so that a shift is linear in these


def can_bridge_directly(null: SampledPosterior, other: SampledPosterior) -> bool:
    null_names, other_names = (set(posterior.chains.target.names) for posterior in (null, other))
    return bool(null_names & other_names) and len(null_names ^ other_names) <= MAX_EXTRA_PARAMETERS


class EmbeddedPosterior:
    """One posterior in the joint space, where its integral is still its evidence."""

    def __init__(
        self, posterior: SampledPosterior, null: SampledPosterior, extras: list[str]
    ) -> None:
        self.chains, names = posterior.chains, posterior.chains.target.names
        self.is_common = ~np.isin(names, extras)  # a mask over the posterior's axes
        self.is_floating = np.isin(extras, names)  # a mask over the extras
        columns, null_columns = (
            np.array(source.chains.geometry.axes) for source in (posterior, null)
        )
        columns[:, self.is_common] = null_columns[:, ~np.isin(null.chains.target.names, extras)]
        self.axes, self.metric = AxisTransforms(*columns), create_identity_metric(len(names))
        extra_positions = self.axes.to_positions(posterior.warm_up.values)[:, ~self.is_common]
        self.center, self.std = extra_positions.mean(axis=0), extra_positions.std(axis=0)
        padding = 0.5 * math.log(2 * math.pi) * (~self.is_floating).sum()
        self.constant = self.chains.target.constant - np.log(self.std).sum() + padding

    def embed_draws(self, values: Floats) -> JointDraws:
        positions = self.axes.to_positions(values)
        extras = self.chains.rng.standard_normal((len(values), len(self.is_floating)))
        extras[:, self.is_floating] = (positions[:, ~self.is_common] - self.center) / self.std
        return JointDraws(
            positions[:, self.is_common], np.column_stack([np.ones(len(values)), extras])
        )

    def evaluate(self, rows: JointDraws, shift: Floats | None = None) -> PotentialEvaluation:
        """Return the potentials, and their gradients in the common parameters."""
        positions, extras = np.empty((len(rows.common), len(self.is_common))), rows.extras[:, 1:]
        positions[:, self.is_common] = rows.common + (0 if shift is None else rows.extras @ shift)
        positions[:, ~self.is_common] = self.center + self.std * extras[:, self.is_floating]
        potentials, gradients = self.chains.evaluate(self.axes, self.metric, positions)
        potentials += self.constant + 0.5 * (extras[:, ~self.is_floating] ** 2).sum(axis=1)
        return PotentialEvaluation(potentials, gradients[:, self.is_common])


class DirectBridge:
    """The ratio of the `other` posterior to `null`. `shift` maps the null to the other."""

    def __init__(self, null: SampledPosterior, other: SampledPosterior) -> None:
        null_names, other_names = null.chains.target.names, other.chains.target.names
        common = set(null_names) & set(other_names)
        extras = [name for name in (*null_names, *other_names) if name not in common]
        self.null, self.other = null, other
        self.denominator, self.numerator = (
            EmbeddedPosterior(null, null, extras),
            EmbeddedPosterior(other, null, extras),
        )
        self.shift = self._fit_shift()

    def estimate_ratio(self) -> RatioEstimate:
        return estimate_ratio(
            self.other.draws.compute_scores(self._score_other_draws),
            self.null.draws.compute_scores(self._score_null_draws),
        )

    def _score_null_draws(self, values: Floats) -> Floats:
        rows = self.denominator.embed_draws(values)
        return _subtract_potentials(
            self.denominator.evaluate(rows), self.numerator.evaluate(rows, self.shift)
        ).potentials

    def _score_other_draws(self, values: Floats) -> Floats:
        rows = self.numerator.embed_draws(values)
        return _subtract_potentials(
            self.denominator.evaluate(rows, -self.shift), self.numerator.evaluate(rows)
        ).potentials

    def _fit_shift(self) -> Floats:
        """Refine the difference of the means by Newton steps that match the gradients.

        Unlike a mean, a difference of gradients has no noise where the two shapes agree.
        """
        null_draws, other_draws = (
            self.denominator.embed_draws(_thin_warm_up_draws(self.null)),
            self.numerator.embed_draws(_thin_warm_up_draws(self.other)),
        )
        null_evaluation, other_evaluation = (
            self.denominator.evaluate(null_draws),
            self.numerator.evaluate(other_draws),
        )
        extras = np.concatenate([null_draws.extras, other_draws.extras])
        root = self.null.chains.geometry.metric.matrix[self.denominator.is_common]

        def compute_overlap_and_step(shift: Floats) -> tuple[float, Floats]:
            null_scores = _subtract_potentials(
                null_evaluation, self.numerator.evaluate(null_draws, shift)
            )
            other_scores = _subtract_potentials(
                self.denominator.evaluate(other_draws, -shift), other_evaluation
            )
            scores, gradients = map(np.concatenate, zip(null_scores, other_scores, strict=True))
            probabilities = expit(
                scores - estimate_ratio(other_scores.potentials, null_scores.potentials).log
            )
            # The weight is largest where both posteriors are equally probable.
            weights = np.nan_to_num(4 * probabilities * (1 - probabilities))
            is_used = (weights > 0) & np.isfinite(gradients).all(axis=1)
            scale = np.sqrt(weights[is_used, None])
            mismatch = np.linalg.lstsq(scale * extras[is_used], scale * gradients[is_used])[0]
            return weights.mean(), mismatch @ root @ root.T

        shift = _regress_on_extras(other_draws, self.numerator) - _regress_on_extras(
            null_draws, self.denominator
        )
        (overlap, step), length = compute_overlap_and_step(shift), 1.0
        for _ in range(MAX_NEWTON_STEPS):
            trial_overlap, next_step = compute_overlap_and_step(trial := shift + length * step)
            if trial_overlap <= overlap:
                length /= 3
                continue
            if trial_overlap < MIN_OVERLAP_GAIN * overlap:
                return trial
            shift, overlap, step = trial, trial_overlap, next_step
        return shift


def _thin_warm_up_draws(posterior: SampledPosterior) -> Floats:
    values = posterior.warm_up.values
    return values[:: math.ceil(len(values) / FIT_DRAW_COUNT)]


def _subtract_potentials(
    denominator: PotentialEvaluation, numerator: PotentialEvaluation
) -> PotentialEvaluation:
    """Return the scores and their gradients."""
    with np.errstate(invalid="ignore"):
        return PotentialEvaluation(
            *(first - second for first, second in zip(denominator, numerator, strict=True))
        )


def _regress_on_extras(rows: JointDraws, posterior: EmbeddedPosterior) -> Floats:
    """Regress the common parameters linearly on the extras that float in this posterior."""
    return np.linalg.lstsq(rows.extras * np.append(True, posterior.is_floating), rows.common)[0]
