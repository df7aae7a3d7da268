"""Evidence: the integral of the likelihood times the priors, over the parameters that float."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.bayes.bridge import GaussianMixtureBridge, RatioEstimate, SampledPosterior
from specmodel.bayes.direct_bridge import DirectBridge, can_bridge_directly
from specmodel.bayes.sampler import sample_until_converged
from specmodel.bayes.summary import BATCH_COUNT
from specmodel.errors import ConvergenceError

#: A larger error of a logarithm depends on very few draws, and may be underestimated.
MAX_LOG_ERROR = 0.4
#: Above this log Bayes factor, the target error grows in proportion to it, once
#: the chains are long (`is_long`).
DECISIVE_LOG_FACTOR = 10.0


class EvidenceEstimate(NamedTuple):
    """A log evidence. `null_noise` is separate because all hypotheses can share it."""

    log: float
    error: float  # of the logarithm, from all other causes
    method: Literal["exact", "quadrature", "bridge"]
    null_noise: Floats = np.zeros(BATCH_COUNT)
    is_absolute: bool = True  # otherwise only its ratio to the others is known


class BayesFactorEstimator:
    """Estimates each factor by a direct bridge or two evidences, whichever is more precise."""

    def __init__(
        self, sources: Mapping[str, EvidenceEstimate | SampledPosterior], null: str
    ) -> None:
        self.sources, self.null = sources, null
        self.sampled = {
            name: source for name, source in sources.items() if isinstance(source, SampledPosterior)
        }
        self._mixture_bridges = {
            name: GaussianMixtureBridge(source) for name, source in self.sampled.items()
        }

    @cached_property
    def _direct_bridges(self) -> dict[str, DirectBridge]:
        """The direct bridges that are more precise than two evidences on the first draws."""
        null = self.sampled.get(self.null)
        bridges = {
            name: DirectBridge(null, posterior)
            for name, posterior in self.sampled.items()
            if null and posterior is not null and can_bridge_directly(null, posterior)
        }
        return {
            name: direct_bridge
            for name, direct_bridge in bridges.items()
            if direct_bridge.estimate_ratio().error < self._divide_evidences(name).error
        }

    def estimate_evidence(self, name: str) -> tuple[float, Floats]:
        """Return the log evidence of `name`, and its per-batch error terms."""
        if isinstance(source := self.sources[name], EvidenceEstimate):
            return source.log, np.zeros(BATCH_COUNT)
        ratio = self._mixture_bridges[name].estimate_ratio()
        return ratio.log, ratio.numerator_noise + ratio.denominator_noise

    def estimate_factors(self) -> dict[str, RatioEstimate]:
        return {
            name: self._direct_bridges[name].estimate_ratio()
            if name in self._direct_bridges
            else self._divide_evidences(name)
            for name in self.sources
            if name != self.null
        }

    def _divide_evidences(self, name: str) -> RatioEstimate:
        (log, noise), (null_log, null_noise) = (
            self.estimate_evidence(name),
            self.estimate_evidence(self.null),
        )
        return RatioEstimate(log - null_log, noise, -null_noise)


def estimate_by_bridge_sampling(
    sources: Mapping[str, EvidenceEstimate | SampledPosterior],
    null: str,
    precision: float,
    warnings: list[str],
) -> dict[str, EvidenceEstimate]:
    """Sample the posteriors until each Bayes factor has the relative error `precision`."""
    estimator = BayesFactorEstimator(sources, null)
    evidences = {
        name: source for name, source in sources.items() if isinstance(source, EvidenceEstimate)
    }
    if not (runs := {name: posterior.draws for name, posterior in estimator.sampled.items()}):
        return evidences

    def compute_draw_factors() -> list[float]:
        """Return each run's draw multiplier, allocating variance in proportion to errors."""
        draw_factors = dict.fromkeys(sources, 0.0)
        for name, factor in estimator.estimate_factors().items():
            errors = math.hypot(*factor.numerator_noise), math.hypot(*factor.denominator_noise)
            is_long = any(runs[hypothesis].is_long for hypothesis in runs.keys() & {name, null})
            target_error = min(
                precision * max(1, is_long * abs(factor.log) / DECISIVE_LOG_FACTOR),
                MAX_LOG_ERROR / 2,
            )
            for hypothesis, error in zip((name, null), errors, strict=True):
                if error and factor.error > target_error:
                    draw_factors[hypothesis] = max(
                        draw_factors[hypothesis], error * sum(errors) / target_error**2
                    )
        return [draw_factors[name] for name in runs]

    warnings += sample_until_converged(list(runs.values()), compute_draw_factors)
    factors = estimator.estimate_factors()
    for name, factor in factors.items():
        if factor.error > MAX_LOG_ERROR:
            raise ConvergenceError(
                f"the posteriors under {name!r} and {null!r} overlap too little, and are too far "
                "from Gaussian, for a Bayes factor from this many draws. Raise 'max_draws', or "
                "give their parameters tighter priors."
            )
    log, noise = estimator.estimate_evidence(null)
    is_absolute = math.hypot(*noise) <= MAX_LOG_ERROR
    if not is_absolute:
        log, noise = 0.0, np.zeros(BATCH_COUNT)
        warnings.append("The Bayes factors are valid, but the evidences need more draws.")
    evidences.setdefault(null, EvidenceEstimate(log, 0.0, "bridge", noise, is_absolute))
    for name in runs.keys() - {null}:
        factor = factors[name]
        log_evidence = (
            estimator.estimate_evidence(name)[0] if log == -math.inf else log + factor.log
        )
        error = math.hypot(*factor.numerator_noise)
        evidences[name] = EvidenceEstimate(
            log_evidence, error, "bridge", noise + factor.denominator_noise, is_absolute
        )
    return {name: evidences[name] for name in sources}
