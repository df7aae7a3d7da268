"""Minima of difficult models, against iminuit, multiple starts and closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import specmodel as sm
from specmodel.optimize.fitter import Fitter
from tests.helpers.random_models import (
    compile_native_model,
    create_random_workspace,
    draw_random_point,
)

seeds = st.integers(0, 10**6)
regimes = st.sampled_from([(1e-3, 0.2), (0.2, 0.3), (2, 0.3), (50, 0.15), (1e5, 0.05), (1e9, 0.02)])
both_minimizers = pytest.mark.parametrize("minimizer", ["newton", "minuit"])
SIGNAL_PARAMETER = {"s": {"value": 1, "min": 0}}


def get_values(fit):
    return {name: estimate.value for name, estimate in fit.parameters.items()}


@given(seeds, regimes)
def test_global_minimum_is_below_random_starts_and_minuit(seed, regime):
    likelihood = sm.compile(sm.load(create_random_workspace(seed, scale=regime[0], size=regime[1])))
    best, rng = Fitter().minimise(likelihood), np.random.default_rng(seed)
    assert math.isfinite(likelihood.nll(best.point))
    other_minima = [
        Fitter(search="local").try_minimize(likelihood, draw_random_point(likelihood, rng))
        for _ in range(5)
    ]
    other_minima.append(Fitter("minuit", "local").try_minimize(likelihood, best.point))
    assert best.value <= min(minimum.value for minimum in other_minima if minimum.converged) + 1e-5


@given(seeds)
def test_errors_match_dense_inverse_hessian(seed):
    likelihood = sm.compile(sm.load(create_random_workspace(seed))).with_range("mu", -5, 50)
    fit = sm.fit(likelihood, asimov=True, fix={likelihood.names[-1]: likelihood.start[-1]})
    free = [name for name, estimate in fit.parameters.items() if not estimate.fixed]
    index = [likelihood.index(name) for name in free]
    hessian = likelihood.with_data(likelihood.asimov()).hessian(fit.point)[np.ix_(index, index)]
    if np.linalg.matrix_rank(hessian, rtol=1e-13) < len(free):
        assert "flat" in " ".join(fit.warnings)
    else:
        assert fit.covariance(free) == pytest.approx(np.linalg.inv(hessian), rel=1e-5, abs=1e-8)


@both_minimizers
@pytest.mark.parametrize("count", [1e-3, 1, 1e6, 1e12])
def test_tiny_and_huge_counts_from_distant_start(count, minimizer):
    s = sm.fit(
        compile_native_model(SIGNAL_PARAMETER, {"x": "s"}, count), minimizer=minimizer
    ).parameters["s"]
    assert s.value == pytest.approx(count, abs=1e-3 * math.sqrt(count))
    assert s.error == pytest.approx(math.sqrt(count), rel=2e-2 if minimizer == "minuit" else 1e-3)


@both_minimizers
def test_fit_recovers_from_negative_mean_at_start(minimizer):
    fit = sm.fit(
        compile_native_model({"s": {"value": -9}}, {"s": "s", "b": 2}, 7), minimizer=minimizer
    )
    assert fit.parameters["s"].value == pytest.approx(5, abs=1e-4)


@both_minimizers
def test_empty_bin_bounds_systematic_at_zero_mean(minimizer):
    shape = {"type": "histosys", "hi": [0.9, 120], "lo": [0.1, 80]}
    samples = {"b": {"yields": [0.5, 100], "modifiers": {"a": shape}}}
    fit = sm.fit(
        compile_native_model({"a": {"constraint": "unit_normal"}}, samples, [0, 40]),
        minimizer=minimizer,
    )
    assert fit.parameters["a"].value == pytest.approx(-1.25, abs=1e-6)


def test_auxiliary_count_of_zero():
    sideband = {"m": {"type": "poisson", "observed": 0, "mean": "3 * b"}}
    parameters = {"s": {"value": 1, "min": 0}, "b": {"value": 2}}
    fit = sm.fit(compile_native_model(parameters, {"s": "s", "b": "b"}, 4, auxiliary=sideband))
    assert get_values(fit) == pytest.approx({"s": 4, "b": 0}, abs=1e-5)


@pytest.mark.parametrize(("observed", "pull"), [(90, 0.0), (130, None)])
def test_minimum_at_or_near_nondifferentiable_point(observed, pull):
    shape = {"type": "histosys", "hi": 105, "lo": 115, "interpolation": "code0"}
    samples = {"b": {"yields": 100, "modifiers": {"a": shape}}}
    likelihood = compile_native_model(
        {"a": {"value": 0.5, "constraint": "unit_normal"}}, samples, observed
    )
    if pull is None:
        pull = optimize.minimize_scalar(lambda a: likelihood.nll([a]), bounds=(-4, 0)).x
    assert sm.fit(likelihood).parameters["a"].value == pytest.approx(pull, abs=1e-4)


def test_minuit_is_fallback_when_newton_fails(monkeypatch, examples):
    def report_nonconvergence(self, likelihood, start, *args):
        return newton(self, likelihood, start, *args)._replace(point=start, converged=False)

    newton = Fitter._run_newton
    monkeypatch.setattr(Fitter, "_run_newton", report_nonconvergence)
    fit = sm.fit(sm.compile(sm.load(examples / "h4l.json")))
    assert fit.parameters["s"].value == pytest.approx(15.6, abs=1e-4)


def test_likelihood_with_no_maximum_gives_no_p_value():
    exact = {"m": {"type": "normal", "observed": 1, "mean": 1, "sigma": "w"}}
    likelihood = compile_native_model(
        SIGNAL_PARAMETER | {"w": {"value": 1}}, {"s": "s", "b": 3}, 9, auxiliary=exact
    )
    with pytest.raises(sm.ConvergenceError, match="w = "):
        sm.significance(likelihood, method="asymptotic")


def test_hesse_is_accurate_for_strongly_correlated_parameters():
    x = np.linspace(1.1, 1.6, 20)
    yields = [f"exp(a + b * {value} + c * {value**2})" for value in x]
    counts = np.exp(14 - 7.5 * x + 1.6 * x**2)
    parameters = {"a": {"value": 14}, "b": {"value": -7}, "c": {"value": 1}}
    fit = sm.fit(
        compile_native_model(parameters, {"x": yields}, counts.tolist()), minimizer="minuit"
    )
    design = np.vander(x, 3, increasing=True)
    exact = np.linalg.inv(design.T @ (counts[:, None] * design))
    assert fit.covariance(["a", "b", "c"]) == pytest.approx(exact, rel=1e-3)


def test_flat_direction_warns_and_preserves_other_errors():
    parameters = SIGNAL_PARAMETER | {"one": {"value": 1}, "two": {"value": 2}}
    fit = sm.fit(compile_native_model(parameters, {"s": ["s", 0], "b": [0, "one * two"]}, [9, 16]))
    assert "flat along one, two" in fit.warnings[0]
    assert fit.parameters["one"].error is None
    assert fit.parameters["s"].error == pytest.approx(3, rel=1e-5)


def test_global_search_escapes_local_minimum_of_formula():
    samples = {"x": ["50 + 10 * c + 20 * c**2", "30 - 6 * c + 2 * c**2"]}
    likelihood = compile_native_model({"c": {"value": 1}}, samples, [110, 50])
    assert sm.fit(likelihood, search="local").parameters["c"].value > 0
    fit = sm.fit(likelihood)
    assert fit.parameters["c"].value == pytest.approx(-2, abs=1e-5)
    assert fit.several_minima


@pytest.mark.parametrize("observed", [80, 95, 150])
def test_square_root_at_its_bound(observed):
    likelihood = compile_native_model(
        {"mu": {"value": 0, "min": 0}},
        {"x": ["100 + 20 * mu - 25 * sqrt(mu)", "9 + mu"]},
        [observed, 9],
    )
    grid = np.linspace(0, 3, 3001) ** 2
    assert sm.fit(likelihood).nll <= min(likelihood.nll([mu]) for mu in grid) + 1e-9


def test_square_whose_best_value_is_zero():
    fit = sm.fit(
        compile_native_model({"c": {"value": 1}}, {"x": "100 + 10 * c**2"}, 80), search="local"
    )
    assert fit.parameters["c"].value == pytest.approx(0, abs=1e-5)
    assert fit.parameters["c"].error == pytest.approx(0.5, rel=1e-4)


def test_minimum_at_nondifferentiable_point_of_formula():
    parameters = {"c": {"value": 1}, "b": {"value": 1}}
    fit = sm.fit(
        compile_native_model(parameters, {"x": ["b * (100 + 30 * abs(c - b))", "50 * b"]}, [60, 60])
    )
    assert get_values(fit) == pytest.approx({"b": 0.8, "c": 0.8}, abs=1e-4)
