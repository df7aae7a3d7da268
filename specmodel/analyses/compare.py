"""Bayes factors and posterior probabilities of a spec's hypotheses."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from specmodel._utils.tolerances import EXACT, PROBABILITY, UNITLESS
from specmodel.analyses.posterior import create_prior_table
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.chain_options import ChainOptions
from specmodel.analyses.shared.preparation import format_names, prepare, require_in_range
from specmodel.bayes.bridge import SampledPosterior
from specmodel.bayes.evidence import EvidenceEstimate, estimate_by_bridge_sampling
from specmodel.bayes.modes import find_modes
from specmodel.bayes.priors import PriorUsed
from specmodel.bayes.quadrature import (
    MAX_QUADRATURE_ERROR,
    MAX_SUBDIVISIONS,
    can_use_quadrature,
    estimate_by_quadrature,
)
from specmodel.bayes.sampler import Draws
from specmodel.bayes.tails import check_tails
from specmodel.bayes.target import TargetDensity
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Fitter
from specmodel.options import HypothesisName, Names, RefersTo
from specmodel.results import Result, Table


class CompareOptions(ChainOptions):
    null: HypothesisName | None = Field(
        default=None,
        description="Denominator of Bayes factors; by default the hypothesis of no signal.",
    )
    alternative: HypothesisName | None = Field(
        default=None,
        description="Numerator of the Bayes factor; by default the best of the others.",
    )
    among: Annotated[Names, RefersTo("hypothesis")] = Field(
        default=(),
        description="Hypotheses that share the probability with those two; by default all.",
    )
    method: Literal["auto", "quadrature", "bridge"] = Field(
        default="auto",
        description="How to integrate: by default quadrature in up to three dimensions.",
    )


@dataclass(frozen=True)
class Evidence:
    # With a density of 1 for each improper prior, which all hypotheses share.
    log_evidence: float = field(metadata=UNITLESS)
    log_evidence_error: float
    bayes_factor: float = field(metadata=PROBABILITY)  # over the null hypothesis
    bayes_factor_error: float
    prior: float = field(metadata=EXACT)
    integration: str
    dimensions: int


@dataclass(frozen=True, kw_only=True)
class CompareResult(Result):
    null: str
    alternative: str
    # Infinite, and null in JSON, past 1e308: see its logarithm.
    bayes_factor: float = field(metadata=PROBABILITY)
    bayes_factor_error: float
    log_bayes_factor: float = field(metadata=UNITLESS)
    log_bayes_factor_error: float
    prior_odds: float = field(metadata=EXACT)
    posterior_odds: float = field(metadata=PROBABILITY)
    posterior_odds_error: float
    posterior: Mapping[str, float] = field(metadata=PROBABILITY)
    posterior_error: Mapping[str, float]
    hypotheses: Mapping[str, Evidence]
    priors: Mapping[str, PriorUsed] = field(metadata=EXACT)

    def tables(self) -> list[Table]:
        ratios = [
            ("Bayes factor", self.bayes_factor, self.bayes_factor_error),
            ("its logarithm", self.log_bayes_factor, self.log_bayes_factor_error),
            ("prior odds", self.prior_odds, None),
            ("posterior odds", self.posterior_odds, self.posterior_odds_error),
        ]
        rows = [
            (
                name,
                evidence.prior,
                self.posterior[name],
                evidence.log_evidence,
                evidence.log_evidence_error,
                evidence.integration,
            )
            for name, evidence in self.hypotheses.items()
        ]
        columns = ("hypothesis", "prior", "posterior", "ln evidence", "its error", "integration")
        tables = [
            Table(f"{self.alternative} against {self.null}", ("", "value", "error"), ratios),
            Table("", columns, rows),
        ]
        priors = create_prior_table(self.priors, set(self.priors if len(self.priors) <= 8 else ()))
        return tables + [priors] * bool(priors.rows)


@analysis(CompareOptions)
def compare(likelihood: Likelihood, options: CompareOptions) -> CompareResult:
    """Weigh hypotheses by their evidence: the likelihood averaged over what each leaves free."""
    likelihood, fitter, warnings = prepare(likelihood, options)
    null, required, optional = _select_hypotheses(likelihood, options)
    targets = {
        name: _create_target(likelihood, name, options) for name in sorted(required | optional)
    }
    for name in sorted(targets.keys() - {null}):
        try:
            warnings += _require_comparable(targets, null, name)
        except AnalysisError as error:
            if name in required:
                raise
            warnings.append(f"{name} is left out: {error}")
            del targets[name]
    started = {
        name: _start_integration(name, target, fitter, options, warnings)
        for name, target in targets.items()
    }
    integrals = estimate_by_bridge_sampling(
        started, null, math.inf if options.draws else options.precision, warnings
    )
    if integrals[null].log == -math.inf:
        warnings.append(f"The data are impossible under {null}.")
    if all(integral.log == -math.inf for integral in integrals.values()):
        raise AnalysisError(
            f"the data are impossible under {format_names(integrals)}. Check the values that they "
            "fix."
        )
    candidates = (name for name in integrals if name != null)
    alternative = options.alternative or max(candidates, key=lambda name: integrals[name].log)

    names, prior = list(integrals), _compute_prior_probabilities(likelihood, list(integrals))
    log_evidences = np.array([integral.log for integral in integrals.values()])
    # A row for each hypothesis, and a column for each independent source of error.
    independent_noise = np.diag([integral.error for integral in integrals.values()])
    noise = np.hstack([independent_noise, [integral.null_noise for integral in integrals.values()]])
    errors = np.linalg.norm(noise, axis=1)
    posteriors = prior * np.exp(log_evidences - log_evidences.max())
    posteriors /= posteriors.sum()
    posterior_errors = posteriors * np.linalg.norm(noise - posteriors @ noise, axis=1)
    null_index, alternative_index = names.index(null), names.index(alternative)
    log_errors = np.linalg.norm(noise - noise[null_index], axis=1)
    with np.errstate(all="ignore"):
        log_factors = log_evidences - log_evidences[null_index]
        log_factors[null_index] = 0.0
        factors = np.exp(log_factors)
        factor_errors = factors * log_errors
    if not integrals[null].is_absolute:
        log_evidences[:] = errors[:] = math.nan
    columns = (log_evidences, errors, factors, factor_errors, prior)
    odds = prior.item(alternative_index) / prior.item(null_index)
    return CompareResult(
        null=null,
        alternative=alternative,
        bayes_factor=factors.item(alternative_index),
        bayes_factor_error=factor_errors.item(alternative_index),
        log_bayes_factor=log_factors.item(alternative_index),
        log_bayes_factor_error=log_errors.item(alternative_index),
        prior_odds=odds,
        posterior_odds=odds * factors.item(alternative_index),
        posterior_odds_error=odds * factor_errors.item(alternative_index),
        posterior=dict(zip(names, posteriors.tolist(), strict=True)),
        posterior_error=dict(zip(names, posterior_errors.tolist(), strict=True)),
        hypotheses={
            name: Evidence(*row, integrals[name].method, targets[name].size)  # type: ignore[call-arg]
            for name, row in zip(names, np.transpose(columns).tolist(), strict=True)
        },
        priors={
            name: prior
            for target in targets.values()
            for name, prior in target.prior_summaries.items()
        },
        warnings=tuple(warnings),
    )


def _select_hypotheses(
    likelihood: Likelihood, options: CompareOptions
) -> tuple[str, set[str], set[str]]:
    """Return the null, the required hypotheses, and those included only if comparable."""
    hypotheses = likelihood.structure.hypotheses
    if len(hypotheses) < 2:
        raise AnalysisError(
            f"compare needs two hypotheses, and the model has {len(hypotheses)}. Add them to the "
            'spec, as in "hypotheses": {"background": {"fix": {"mu": 0}}, '
            '"signal": {"fix": {"mu": 1}}}.'
        )
    named = set(filter(None, (options.null, options.alternative, *options.among)))
    for name in sorted(named - hypotheses.keys()):
        remedy = suggest_name(name, hypotheses) or f" It has {format_names(hypotheses)}."
        raise AnalysisError(f"the model has no hypothesis {name!r}.{remedy}")
    if options.null and options.null == options.alternative:
        raise UsageError(f"'null' and 'alternative' are both {options.null!r}; name two.")
    candidates = named if options.among else set(hypotheses)
    if len(candidates) < 2:
        raise UsageError(f"'among' names only {options.among[0]!r}; compare needs two hypotheses.")

    def rank_as_null(name: str) -> tuple[bool, int]:
        fix = hypotheses[name].fix
        return any(fix.get(poi) == 0 for poi in likelihood.structure.poi), len(fix)

    null = options.null or max(sorted(candidates - {options.alternative}), key=rank_as_null)
    required = named | {null} if options.alternative else candidates
    return null, required, candidates - required


def _create_target(likelihood: Likelihood, name: str, options: CompareOptions) -> TargetDensity:
    fix = likelihood.structure.hypotheses[name].fix
    require_in_range(likelihood, fix)
    for parameter in sorted(fix.keys() & options.fix.keys()):
        if fix[parameter] != options.fix[parameter]:
            raise UsageError(
                f"'fix' sets {parameter} to {options.fix[parameter]:g}, but the hypothesis "
                f"{name!r} sets it to {fix[parameter]:g}. Drop one of them."
            )
    return TargetDensity(likelihood.with_fixed(fix))


def _require_comparable(targets: Mapping[str, TargetDensity], *pair: str) -> list[str]:
    """Raise if only one of `pair` floats a parameter with an improper prior; return warnings.

    A prior's normalization cancels only if both hypotheses float its parameter.
    """
    warnings = []
    for floating_hypothesis, fixing_hypothesis in (pair, pair[::-1]):
        for name, prior in targets[floating_hypothesis].prior_summaries.items():
            if name in targets[fixing_hypothesis].prior_summaries:
                continue
            if not prior.proper:
                structure = targets[floating_hypothesis].likelihood.structure
                raise AnalysisError(
                    f"{structure.format_location(name, 'prior')}{name!r} "
                    f"floats under {floating_hypothesis!r} but not under {fixing_hypothesis!r}, "
                    "and its prior is improper, "
                    "so the Bayes factor would be arbitrary. Give it a proper 'prior', such as "
                    '{"type": "uniform", "min": 0, "max": 10}, or a finite \'min\' and \'max\'.'
                )
            if not prior.declared:
                warnings.append(
                    f"Only {floating_hypothesis} floats {name}, so the Bayes factor depends on "
                    f"its range, {prior.min:g} to {prior.max:g}, which is taken as a flat prior."
                )
    return warnings


def _start_integration(
    name: str, target: TargetDensity, fitter: Fitter, options: CompareOptions, warnings: list[str]
) -> EvidenceEstimate | SampledPosterior:
    """Return the evidence if it needs no sampling, and otherwise warmed-up chains."""
    likelihood, message_prefix = target.likelihood, f"under the hypothesis {name!r}, "
    if not target.size:
        return EvidenceEstimate(-likelihood.nll(), 0.0, "exact")
    if options.method == "quadrature" and target.size not in MAX_SUBDIVISIONS:
        raise UsageError(
            f"{target.size} parameters float under {name!r}, and quadrature takes at most "
            f"{max(MAX_SUBDIVISIONS)}. Leave 'method' out."
        )
    if not fitter.try_minimize(target.fit_likelihood).is_feasible:
        return EvidenceEstimate(-math.inf, 0.0, "exact")
    try:
        modes = find_modes(target, fitter)
        warnings += check_tails(target, modes)
        if options.method == "quadrature" or (
            options.method == "auto" and can_use_quadrature(target)
        ):
            # These chains only locate the posterior, so they use the default seed.
            chains, window = ChainOptions(workers=options.workers).warm_up_chains(target, modes)
            integral = estimate_by_quadrature(chains, window.points)
            if integral.error < MAX_QUADRATURE_ERROR or options.method == "quadrature":
                return integral
        chains, window = options.warm_up_chains(target, modes, zlib.crc32(name.encode()))
    except AnalysisError as error:
        raise type(error)(f"{message_prefix}{error}") from None
    return SampledPosterior(Draws(chains, *options.get_draw_limits(chains), message_prefix), window)


def _compute_prior_probabilities(likelihood: Likelihood, names: list[str]) -> np.ndarray:
    """Hypotheses without a probability share equally what the others leave."""
    declared = {
        name: hypothesis.probability for name, hypothesis in likelihood.structure.hypotheses.items()
    }
    unset = [name for name, probability in declared.items() if probability is None]
    remainder = 1 - math.fsum(filter(None, declared.values()))
    if remainder <= 1e-12 and (missing := sorted(set(unset) & set(names))):
        raise AnalysisError(
            f"the other hypotheses leave no prior probability for {format_names(missing)}. "
            "Give each hypothesis a 'probability'."
        )
    prior = np.array([declared[name] or remainder / len(unset) for name in names])
    return prior / prior.sum()
