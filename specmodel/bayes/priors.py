"""Priors restricted to parameter ranges, with their normalization and quantiles."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import stats

from specmodel.bayes.prior_mass import QUANTILE_LEVELS, PriorMass
from specmodel.errors import AnalysisError
from specmodel.expressions import parse_formula, quote
from specmodel.likelihood.compiled import Likelihood
from specmodel.spec import priors
lazy from specmodel.bayes.formula_prior import integrate_formula


@dataclass(frozen=True)
class PriorUsed:
    """A prior as results list it."""

    type: str
    density: str  # up to a constant
    min: float | None
    max: float | None
    proper: bool
    declared: bool


class ResolvedPrior(NamedTuple):
    summary: PriorUsed
    lower: float
    upper: float
    log_density: str  # a formula; subtract `log_mass` to normalize it
    log_mass: float  # 0 if improper
    divergent_ends: tuple[float, ...]  # these three are as in `PriorMass`
    quantiles: tuple[float, ...]
    peaks: tuple[float, ...]

    @property
    def is_flat(self) -> bool:
        return not parse_formula(self.log_density).names

    def evaluate_log_density(self, value: float) -> float:
        """Return the unnormalized log density, or -inf where it is undefined."""
        parsed = parse_formula(self.log_density)
        log_density = parsed.evaluate(dict.fromkeys(parsed.names, value))
        return -math.inf if math.isnan(log_density) else log_density


def resolve_priors(likelihood: Likelihood) -> dict[int, ResolvedPrior]:
    """The prior of each parameter that floats, by its index."""
    lower, upper = likelihood.bounds
    return {i: _resolve_prior(likelihood, i) for i in np.flatnonzero(lower < upper).tolist()}


def _resolve_prior(likelihood: Likelihood, index: int) -> ResolvedPrior:
    name = likelihood.names[index]
    spec = likelihood.structure.parameters[name].prior
    shape = spec or priors.UniformPrior.model_construct(type="uniform")
    lower = max(likelihood.lower.item(index), shape.support[0])
    upper = min(likelihood.upper.item(index), shape.support[1])
    if not lower < upper:
        integral = PriorMass(0.0)
    elif isinstance(shape, priors.FormulaPrior):
        start = min(max(likelihood.start.item(index), lower), upper)
        integral = integrate_formula(name, shape.formula, lower, upper, start)
    else:
        integral = _integrate_analytically(shape, lower, upper)
    if not integral.mass > 0:
        raise AnalysisError(
            f"{likelihood.structure.format_location(name, 'prior')}the prior of {name!r} has zero "
            f"probability between {likelihood.lower[index]:g} and {likelihood.upper[index]:g}. "
            "Move the prior, or widen the range. If it is a narrow formula, put 'value' at its "
            "peak."
        )
    bounds = [end if math.isfinite(end) else None for end in (lower, upper)]
    is_proper = not integral.divergent_ends
    summary = PriorUsed(shape.type, shape.label, bounds[0], bounds[1], is_proper, spec is not None)
    log_mass = math.log(integral.mass) if is_proper else 0.0
    return ResolvedPrior(
        summary, lower, upper, shape.format_log_density(quote(name)), log_mass, *integral[1:]
    )


def _integrate_analytically(shape: Any, lower: float, upper: float) -> PriorMass:
    if isinstance(shape, priors.UniformPrior):
        if divergent_ends := tuple(end for end in (lower, upper) if math.isinf(end)):
            return PriorMass(math.inf, divergent_ends)
        return PriorMass(upper - lower, (), tuple(lower + (upper - lower) * QUANTILE_LEVELS))
    if isinstance(shape, priors.LogUniformPrior):
        if divergent_ends := tuple(end for end in (lower, upper) if end in (0, math.inf)):
            return PriorMass(math.inf, divergent_ends)
        return PriorMass(
            math.log(upper / lower), (), tuple(lower * (upper / lower) ** QUANTILE_LEVELS)
        )
    distribution, arguments = {
        "normal": lambda: (stats.norm, (shape.mean, shape.sigma)),
        "lognormal": lambda: (stats.lognorm, (shape.sigma, 0, shape.median)),
        "gamma": lambda: (stats.gamma, (shape.shape, 0, 1 / shape.rate)),
        "beta": lambda: (stats.beta, (shape.alpha, shape.beta)),
    }[shape.type]()
    # Use the nearer tail, to avoid cancellation.
    tail, inverse = (
        (distribution.sf, distribution.isf)
        if distribution.cdf(lower, *arguments) > 0.5
        else (distribution.cdf, distribution.ppf)
    )
    first, last = tail([lower, upper], *arguments)
    quantiles = inverse(first + (last - first) * QUANTILE_LEVELS, *arguments)
    return PriorMass(abs(last - first), (), tuple(quantiles.clip(lower, upper)))
