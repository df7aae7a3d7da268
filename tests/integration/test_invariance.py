"""Results do not depend on start values, units, names or order, on seeded random models.

Set SPECMODEL_INVARIANCE_SEEDS to a number of seeds for a longer run.
"""

import os
from functools import cache

import numpy as np
import pytest

import specmodel as sm
from tests.helpers.random_models import compile_native_model
from tests.helpers.random_specs import KINDS, Presentation, create_spec

SEEDS = range(int(os.environ.get("SPECMODEL_INVARIANCE_SEEDS", "2")))
ASPECTS = {
    "starts": ("starts",),
    "units": ("units",),
    "names_and_order": ("names", "order"),
    "all": ("starts", "units", "names", "order"),
}
TOYS = {"seed": 1, "workers": 1, "search": "local"}  # restarts in every toy would cost minutes

# Each function gives numbers in the original units. A toy analysis gives (value, error) pairs.


def run_fit(model, likelihood, **options):
    result = sm.fit(likelihood, **options)
    numbers = {}
    for name, unit in model.units.items():
        estimate = result.parameters[model.presentation.get_name(name)]
        numbers[name, "value"] = estimate.value / unit
        numbers[name, "error"] = (estimate.error or 0.0) / unit
        numbers[name, "at_bound"] = float(estimate.at_bound)
    return numbers


def run_minuit_fit(model, likelihood):
    return run_fit(model, likelihood, minimizer="minuit")


def run_local_fit(model, likelihood):
    return run_fit(model, likelihood, search="local")


def run_interval(model, likelihood):
    result = sm.interval(likelihood, method="profile")
    return np.array([result.lower, result.value, result.upper]) / model.units["mu"]


def run_scan(model, likelihood):
    result = sm.scan(likelihood, points=5)
    return [*np.divide(result.values, model.units["mu"]), *result.statistic]


def run_contour(model, likelihood):
    names = ("mu", "norm")
    result = sm.contour(likelihood, poi=list(map(model.presentation.get_name, names)), points=12)
    return np.divide(result.points, [model.units[name] for name in names]).ravel()


def run_significance(model, likelihood):
    result = sm.significance(likelihood, method="asymptotic")
    return [result.q0, result.value / model.units["mu"]]


def run_cls(model, likelihood):
    result = sm.cls(likelihood, mu=2 * model.units["mu"], method="asymptotic")
    return [result.cls, *result.cls_expected]


def run_limit(model, likelihood):
    result = sm.limit(likelihood, method="asymptotic")
    return np.array([result.limit, *result.limit_expected]) / model.units["mu"]


def run_asimov_significance(model, likelihood):
    return [
        sm.significance(
            likelihood, asimov=True, at=model.convert_values(model.truth), method="asymptotic"
        ).z
    ]


def run_impacts(model, likelihood):
    result, unit = sm.impacts(likelihood, workers=1), model.units["mu"]
    total = result.uncertainty.total
    numbers = {"down": total.down / unit, "up": total.up / unit}
    numbers["statistical"] = result.uncertainty.statistical.up / unit
    sizes = [impact.size / unit for impact in result.parameters.values()]
    numbers |= dict(enumerate(sizes))  # in the order of the ranking
    for name in model.units.keys() - {"mu"}:
        impact = result.parameters[model.presentation.get_name(name)]
        for key in ("prefit_up", "prefit_down", "postfit_up", "postfit_down"):
            numbers[name, key] = (getattr(impact, key) or 0.0) / unit
        numbers[name, "pull"] = impact.pull or 0.0
        numbers[name, "constraint"] = impact.constraint or 0.0
    return numbers


def run_yields(model, likelihood):
    """Pre-fit yields are by definition those at the start values, so they are left out."""
    channels, numbers = sm.yields(likelihood, bins=5).channels, []
    for name in model.channel_bins or ["region"]:
        channel = channels[model.presentation.get_name(name)]
        order = np.argsort(model.channel_bins.get(name, range(5)))
        signal = model.presentation.get_name("signal")
        assert channel.signal == (signal,)
        for entry in (channel.postfit.total, channel.postfit.samples[signal]):
            numbers += [entry.error, *np.take(entry.bins, order), *np.take(entry.bin_errors, order)]
    return numbers


def run_gof(model, likelihood):
    if likelihood.data.external:
        return [sm.gof(likelihood, method="toys", toys=10, **TOYS).parts.popitem()[1].statistic]
    result = sm.gof(likelihood, method="asymptotic")
    return [result.statistic, result.dof, result.p_value]


def run_toy_gof(model, likelihood):
    result = sm.gof(likelihood, method="toys", toys=40, **TOYS)
    return [(result.p_value, result.p_value_error)]


def run_toy_significance(model, likelihood):
    result = sm.significance(likelihood, method="toys", toys=60, **TOYS)
    return [(result.p_value, result.p_value_error)]


def run_toy_cls(model, likelihood):
    result = sm.cls(likelihood, mu=1.5 * model.units["mu"], method="toys", toys=60, **TOYS)
    return [(result.cls, result.cls_error)]


def run_toy_limit(model, likelihood):
    result = sm.limit(likelihood, method="toys", toys=30, cl=0.7, **TOYS)
    return np.array([(result.limit, result.limit_error)]) / model.units["mu"]


def run_feldman_cousins(model, likelihood):
    result = sm.interval(likelihood, method="feldman-cousins", toys=60, **TOYS)
    ends = [(result.lower, result.lower_error), (result.upper, result.upper_error)]
    return np.array(ends) / model.units["mu"]


def run_test(model, likelihood):
    options = {"null": "null", "alternative": "alternative", "sampling": "plain"}
    result = sm.test(likelihood, toys=60, **options, **TOYS)
    return [(result.observed, 0), (result.p_value, result.p_value_error)]


def run_coverage(model, likelihood):
    result = sm.coverage(likelihood, at=model.convert_values(model.truth), toys=40, **TOYS)
    return [(result.coverage, result.coverage_error)]


def run_ensemble(model, likelihood):
    result = sm.ensemble(likelihood, at=model.convert_values(model.truth), toys=30, **TOYS)
    estimator, unit = result.parameters[model.presentation.get_name("mu")], model.units["mu"]
    return [
        (estimator.bias / unit, estimator.bias_error / unit),
        (estimator.pull_mean, estimator.pull_mean_error),
    ]


def run_sample(model, likelihood):
    result = sm.sample(likelihood, at=model.convert_values(model.truth), toys=30, seed=1)
    totals = 0
    for toys in result.channels.values():
        if isinstance(toys, list):
            toys = [np.ones(len(*events.values())) for events in toys]
        totals += np.array([toy.sum() for toy in toys])
    return [(totals.mean(), totals.std() / np.sqrt(len(totals)))]


DETERMINISTIC = (
    *(run_fit, run_minuit_fit, run_local_fit, run_interval, run_scan, run_contour),
    *(run_significance, run_cls, run_limit, run_asimov_significance, run_impacts, run_yields),
    run_gof,
)
SAMPLED = (
    *(run_toy_gof, run_toy_significance, run_toy_cls, run_toy_limit, run_feldman_cousins),
    *(run_test, run_coverage, run_ensemble, run_sample),
)


@pytest.mark.parametrize(("kind", "seed"), [("unbinned", 27), ("formulas", 7), ("templates", 16)])
def test_far_normalization_does_not_trap_shape_parameter(kind, seed):
    expected = run_local_fit(*compile_model(kind, seed, ()))
    for aspects in (ASPECTS["starts"], ASPECTS["all"]):
        actual = run_local_fit(*compile_model(kind, seed, aspects))
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("start", [1e-9, 1.0, 1e9])
def test_global_search_does_not_depend_on_scale_of_start(start):
    """The counts are the means at mu = 4, and mu = 0 is another local minimum."""
    yields = ["30 + 9 * mu - 8 * sqrt(mu)", "40 + 2 * mu - 4 * sqrt(mu)"]
    likelihood = compile_native_model(
        {"mu": {"value": start, "min": 0}}, {"total": yields}, [50, 40]
    )
    assert sm.fit(likelihood).parameters["mu"].value == pytest.approx(4, rel=1e-5)


def list_cases(analyses):
    """A single count has no second parameter, and no degree of freedom for a test of the fit."""
    inapplicable = (run_contour, run_gof, run_toy_gof)
    return [
        pytest.param(kind, analysis, id=f"{kind}-{analysis.__name__.removeprefix('run_')}")
        for kind in KINDS
        for analysis in analyses
        if not (kind == "counting" and analysis in inapplicable)
    ]


@cache
def compile_model(kind, seed, aspects):
    model = create_spec(kind, seed, Presentation(**dict.fromkeys(aspects, seed)))
    return model, sm.compile(sm.load(model.spec))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "analysis"), list_cases(DETERMINISTIC))
def test_deterministic_result_is_invariant(kind, analysis, seed):
    expected = analysis(*compile_model(kind, seed, ()))
    # Fits stop within 1.4e-5 standard deviations, and HESSE takes finite differences.
    tolerance = 1e-3 if analysis is run_minuit_fit else 1e-4
    for label, aspects in ASPECTS.items():
        actual = analysis(*compile_model(kind, seed, aspects))
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), label


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize(("kind", "analysis"), list_cases(SAMPLED))
def test_sampled_result_is_invariant(kind, analysis, seed):
    """Start values and units leave the toys as they are. Other names and bin orders redraw them."""
    expected, errors = np.transpose(analysis(*compile_model(kind, seed, ())))
    actual, _ = np.transpose(analysis(*compile_model(kind, seed, ("starts", "units"))))
    assert actual == pytest.approx(expected, rel=1e-3, abs=1e-6)
    actual, other_errors = np.transpose(analysis(*compile_model(kind, seed, ASPECTS["all"])))
    tolerances = 4 * np.hypot(errors, other_errors) + 1e-5 * (1 + np.abs(expected))
    assert (np.abs(actual - expected) <= tolerances).all()
