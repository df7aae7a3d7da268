"""Additional data that plots show with a result. It is computed only when a plot needs it."""

import math
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.analyses.fit import MAX_CORRELATION_SIZE, FitResult
from specmodel.analyses.limit import find_expected_limits
from specmodel.analyses.registry import find_analysis
from specmodel.analyses.shared.preparation import prepare
from specmodel.diagnostics.prefit import compute_prefit
from specmodel.diagnostics.pulls import Pull, compute_pulls
from specmodel.errors import AnalysisError
from specmodel.frequentist.asymptotic import (
    BAND_SIGMAS,
    ExclusionTest,
    compute_expected_cls,
    compute_log_cls,
    compute_root_q_tilde,
)
from specmodel.likelihood.compiled import Likelihood
from specmodel.options import Options
from specmodel.results import Result

CURVE_POINTS = 40
MAX_COMPARED_PARAMETERS = 1000  # parameters among which the strongest correlations are sought


class ClsCurve(NamedTuple):
    values: Floats
    observed: Floats
    expected: Floats  # five rows, rising


def get_result_inputs(result: Result) -> tuple[Likelihood, dict[str, Any]]:
    """The likelihood behind a result, and those of its options that every analysis shares."""
    if result.provenance is None or (likelihood := result.provenance.likelihood) is None:
        raise AnalysisError(
            "this plot needs the result's likelihood, which could not be pickled or which a job "
            "on a patch set changed. Run the analysis on that likelihood, in this process."
        )
    options = result.provenance.options
    shared_options = {key: options[key] for key in Options.model_fields if key in options}
    return likelihood, shared_options


def run_related_analysis(result: Result, analysis: str, **options: Any) -> Any:
    """Run the named `analysis` on the likelihood and shared options of `result`."""
    likelihood, shared_options = get_result_inputs(result)
    return find_analysis(analysis)(likelihood, **shared_options | options)


def compute_fit_pulls(fit: FitResult) -> dict[str, Pull]:
    likelihood, shared_options = get_result_inputs(fit)
    likelihood = prepare(likelihood, Options(**shared_options)).likelihood
    errors = np.array([estimate.error or math.nan for estimate in fit.parameters.values()])
    return compute_pulls(likelihood, compute_prefit(likelihood), fit.point, errors)


def select_strongest_correlations(fit: FitResult) -> tuple[list[str], Floats]:
    """Return the requested correlations, or those of the POIs and the strongest others."""
    structure = get_result_inputs(fit)[0].structure
    requested = fit.provenance.options["correlate"] if fit.provenance else ()
    names = [name for name in requested or fit.parameters if fit.parameters[name].error]
    names = sorted(names, key=lambda name: structure.parameters[name].per_bin)[
        :MAX_COMPARED_PARAMETERS
    ]
    covariance = fit.covariance(names)
    matrix = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    strength = np.abs(matrix - np.eye(len(names))).max(axis=0, initial=0)
    ranked = np.argsort(-strength - np.isin(names, structure.poi), kind="stable")
    selected = np.sort(ranked[: len(requested) or MAX_CORRELATION_SIZE])
    return [names[index] for index in selected], matrix[np.ix_(selected, selected)]


def compute_cls_curve(result: Result, poi: str, size: float, min_end: float) -> ClsCurve:
    """Asymptotic CLs from zero to past `min_end` and the expected band of the limit."""
    likelihood, shared_options = get_result_inputs(result)
    likelihood, fitter, _ = prepare(likelihood, Options(**shared_options), no_signal_in=poi)
    test = ExclusionTest(likelihood, poi, fitter)
    max_mu = 1.15 * max([min_end, *filter(None, find_expected_limits(test, size))])
    values = np.linspace(0, max_mu or 1.0, CURVE_POINTS + 1)
    rows = [[1.0] * (1 + len(BAND_SIGMAS))]
    for mu in values[1:].tolist():
        asimov = compute_root_q_tilde(test.asimov, mu).value
        log_sb, log_b = compute_log_cls(compute_root_q_tilde(test.observed, mu).value, asimov)
        rows.append(
            [math.exp(log_sb - log_b), *(compute_expected_cls(asimov, n) for n in BAND_SIGMAS)]
        )
    observed, *expected = np.array(rows).T
    return ClsCurve(values, observed, np.array(expected))
