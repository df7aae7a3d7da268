"""Frequencies and angles, against dense grids and closed forms in NumPy."""

import math

import numpy as np
import pytest

import specmodel as sm
from benchmarks.oscillations import MISS_TOLERANCE, OscillationModel, measure_excess
from specmodel.errors import ConvergenceError
from specmodel.frequentist.signal_space import find_absent_under_null
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.profile import Profile
from specmodel.toys.batch import ToyBatch

TIMES = np.sort(np.random.default_rng(3).uniform(0.2, 4.0, 12))
FREQUENCIES = np.linspace(1.0, 120.0, 40_001)


def compile_bins(formula, parameters, observed, times=TIMES):
    yields = [formula.replace("T", repr(time)) for time in times.tolist()]
    channel = {"observed": np.asarray(observed).tolist(), "samples": {"s": {"yields": yields}}}
    spec = {"specmodel": 1, "parameters": parameters, "channels": {"c": channel}}
    return sm.compile(sm.load(spec | {"poi": list(parameters)[:1]}))


def compile_events(formula, parameters, events, upper):
    channel = {
        "observables": {"x": {"min": 0, "max": upper}},
        "observed": {"events": {"x": events.tolist()}},
        "samples": {"s": {"yields": "n", "density": {"type": "formula", "formula": formula}}},
    }
    parameters = parameters | {"n": {"value": len(events), "min": 0}}
    spec = {"specmodel": 1, "parameters": parameters, "channels": {"c": channel}}
    return sm.compile(sm.load(spec | {"poi": list(parameters)[:1]}))


def draw_events(compute_shape, upper, trial_count):
    """Accept or reject, for a shape of at most 2."""
    rng = np.random.default_rng(1)
    trials = rng.uniform(0, upper, trial_count)
    return trials[rng.uniform(0, 2, trial_count) < compute_shape(trials)]


def compute_means(frequency):
    return 20 * (1 + 0.2 * np.cos(np.multiply.outer(frequency, TIMES)))


def compute_grid_nll(counts):
    means = compute_means(FREQUENCIES)
    return means.sum(axis=1) - np.log(means) @ counts


@pytest.fixture(scope="module")
def weak_signal():
    """A model with dozens of minima of similar depth, and its -ln L on `FREQUENCIES`."""
    counts = np.random.default_rng(5).poisson(compute_means(40.0))
    parameters = {"w": {"value": 2, "min": 1, "max": 120}}
    return compile_bins("20*(1 + 0.2*cos(w*T))", parameters, counts), compute_grid_nll(counts)


@pytest.mark.parametrize("seed", range(8))
def test_fit_reaches_dense_grid_minimum(seed):
    assert measure_excess(OscillationModel(seed))[0] < MISS_TOLERANCE


def test_interval_has_every_span(weak_signal):
    likelihood, nll = weak_signal
    is_inside = np.pad(2 * (nll - nll.min()) < 3.841459, 1)
    ends = FREQUENCIES[np.flatnonzero(np.diff(is_inside)).clip(max=len(nll) - 1)]
    result = sm.interval(likelihood, cl=0.95, method="asymptotic")
    assert len(result.spans) == 3
    assert np.ravel(result.spans) == pytest.approx(ends, abs=FREQUENCIES[1] - FREQUENCIES[0])
    assert result.value == sm.fit(likelihood).parameters["w"].value


def test_posterior_weights_modes(weak_signal):
    likelihood, nll = weak_signal
    weights = np.exp(nll.min() - nll)
    mean = np.average(FREQUENCIES, weights=weights)
    deviation = math.sqrt(np.average((FREQUENCIES - mean) ** 2, weights=weights))
    result = sm.posterior(likelihood)
    marginal = result.parameters["w"]
    assert result.minima > 16
    assert marginal.mean == pytest.approx(mean, abs=4 * marginal.mean_error)
    assert marginal.std == pytest.approx(deviation, abs=4 * marginal.std_error)


def test_toys_reach_dense_grid_minimum(weak_signal):
    likelihood, _ = weak_signal
    counts = np.random.default_rng(0).poisson(compute_means(70.0), (10, len(TIMES))).astype(float)
    fits = ToyBatch(likelihood, Fitter(), counts, likelihood.start).fit_all(likelihood.start)
    expected = [FREQUENCIES[compute_grid_nll(row).argmin()] for row in counts]
    assert fits.points[:, 0] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("angle", [0.3, 0.74])
def test_mirror_angles_are_separate_spans(angle):
    counts = 1e6 * (1 - np.sin(2 * angle) ** 2 * np.sin(TIMES) ** 2)
    parameters = {"th": {"value": 0, "min": 0, "max": math.pi / 2}}
    likelihood = compile_bins("1e6*(1 - sin(2*th)^2*sin(T)^2)", parameters, counts)
    centers = np.mean(sm.interval(likelihood, method="asymptotic").spans, axis=1)
    assert centers == pytest.approx([angle, math.pi / 2 - angle], abs=1e-5)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("cos(u*T) + 0.5*cos(w*T)", lambda t: np.cos(7 * t) + 0.5 * np.cos(11 * t)),
        ("cos(u*T + 0.3*w*T^2)", lambda t: np.cos(7 * t + 3.3 * t**2)),
    ],
    ids=["two frequencies", "chirp"],
)
def test_two_frequencies(argument, expected):
    times, parameter = np.linspace(0.05, 4.0, 60), {"value": 1, "min": 1, "max": 13}
    counts = 100 + 30 * expected(times)
    likelihood = compile_bins(
        f"100 + 30*({argument})", {"u": parameter, "w": parameter}, counts, times
    )
    assert sm.fit(likelihood).point == pytest.approx([7, 11], abs=1e-4)


def test_unbounded_phase_is_searched_over_one_period():
    parameters = {"phi": {"value": 0}, "a": {"value": 0, "min": 0, "max": 1}}
    counts = 100 * (1 + 0.4 * np.cos(TIMES + 3.0))
    result = sm.fit(compile_bins("100*(1 + a*cos(T + phi))", parameters, counts))
    assert math.cos(result.parameters["phi"].value - 3.0) == pytest.approx(1.0)
    assert result.parameters["a"].value == pytest.approx(0.4, abs=1e-5)


@pytest.mark.parametrize("bounds", [{"min": 0}, {"min": 0, "max": 1e6}])
def test_too_fine_range_is_an_error(bounds):
    parameters = {"w": {"value": 3} | bounds, "a": {"value": 0.2, "min": 0, "max": 1}}
    likelihood = compile_bins("20*(1 + a*cos(w*T))", parameters, compute_means(3.01))
    with pytest.raises(sm.AnalysisError, match=r"range of w .* too fine.*'max'.*--search local"):
        sm.fit(likelihood)
    assert sm.fit(likelihood, search="local").parameters["w"].value == pytest.approx(3.01)
    assert sm.fit(likelihood, fix={"a": 0}).converged


def test_gradient_is_exact_at_zero_amplitude():
    events = np.array([0.5, 2.0, 7.0])
    parameters = {"a": {"value": 0, "min": 0, "max": 1}, "w": {"value": 11.875}}
    likelihood = compile_events("1 + a*cos(w*x)", parameters, events, 10)
    expected = 3 * math.sin(118.75) / 118.75 - np.cos(11.875 * events).sum()
    assert likelihood.gradient()[likelihood.index("a")] == pytest.approx(expected, rel=1e-10)


def test_gradient_is_exact_at_zero_amplitude_in_two_observables():
    density = {"type": "formula", "formula": "1 + a*q*cos(w*t)"}
    channel = {
        "observables": {"q": {"min": 0, "max": 1}, "t": {"min": 0, "max": 10}},
        "observed": {"events": {"q": [0.4], "t": [2.0]}},
        "samples": {"s": {"yields": 1, "density": density}},
    }
    parameters = {"a": {"value": 0, "min": 0, "max": 1}, "w": {"value": 11.875}}
    spec = {"specmodel": 1, "parameters": parameters, "channels": {"c": channel}}
    expected = 0.5 * math.sin(118.75) / 118.75 - 0.4 * math.cos(23.75)
    assert sm.compile(sm.load(spec)).gradient()[0] == pytest.approx(expected, rel=1e-8)


def test_many_events_use_summary_or_all_events():
    events = draw_events(lambda x: 1 + 0.3 * np.cos(301.0 * x), 10, 9000)
    parameters = {
        "w": {"value": 297, "min": 296, "max": 303},
        "a": {"value": 0, "min": 0, "max": 1},
    }
    estimate = sm.fit(compile_events("1 + a*cos(w*x)", parameters, events, 10)).parameters["w"]
    assert estimate.value == pytest.approx(301.0, abs=4 * estimate.error)
    assert estimate.error < 0.02


def test_significance_allows_for_the_frequency_range():
    """Rice's formula gives the rate at which the local significance exceeds z along w."""
    events = draw_events(lambda x: 1 + 0.4 * np.cos(17.7 * x), 10, 800)
    parameters = {"a": {"value": 0, "min": 0, "max": 1}, "w": {"value": 15, "min": 14, "max": 19}}
    result = sm.significance(
        compile_events("1 + a*cos(w*x)", parameters, events, 10), method="asymptotic"
    )
    rate = 5 * (10 / math.sqrt(3)) / math.tau * math.exp(-(result.local_z**2) / 2)
    assert result.local_z > 4.5
    assert result.p_value == pytest.approx(rate, rel=0.2)


def test_frequency_is_absent_under_null_at_any_value():
    events = draw_events(lambda x: np.ones(len(x)), 10, 600)
    for frequency in (1.0, 17.7, 44.4, 90.0):
        parameters = {"a": {"value": 0}, "w": {"value": frequency, "min": 0, "max": 100}}
        likelihood = compile_events("1 + a*cos(w*x)", parameters, events, 10)
        null = Fitter().try_minimize(likelihood.with_fixed({"a": 0.0}))
        assert find_absent_under_null(likelihood, null, "a") == [likelihood.index("w")]


def test_squared_parameter_of_a_density_has_both_signs():
    events = draw_events(lambda x: 1 + x, 1, 2000)
    likelihood = compile_events("1 + g^2*x", {"g": {"value": 0, "min": -3, "max": 3}}, events, 1)
    negative, positive = sm.interval(likelihood, method="asymptotic").spans
    assert negative == pytest.approx((-positive.upper, -positive.lower), rel=1e-5)


def test_peak_in_squared_mass_is_found():
    events = draw_events(lambda x: 0.1 + 1.9 / (1 + (x**2 - 64) ** 2), 10, 8000)
    parameters = {"m": {"value": 2, "min": 1, "max": 10}, "s": {"value": 10, "min": 0}}
    density = {"type": "formula", "formula": "1/(1 + (x^2 - m^2)^2)"}
    samples = {
        "s": {"yields": "s", "density": density},
        "b": {"yields": 400, "density": {"type": "uniform"}},
    }
    channel = {
        "observables": {"x": {"min": 0, "max": 10}},
        "observed": {"events": {"x": events.tolist()}},
        "samples": samples,
    }
    spec = {"specmodel": 1, "parameters": parameters, "channels": {"c": channel}}
    assert sm.fit(sm.compile(sm.load(spec))).parameters["m"].value == pytest.approx(8, abs=0.04)


def test_failed_point_does_not_lose_scan(weak_signal, monkeypatch):
    fit_at = Profile.fit_at

    def fail_at_two(profile, value):
        if value == 2.0:
            raise ConvergenceError("the fit with w = 2 did not converge.")
        return fit_at(profile, value)

    monkeypatch.setattr(Profile, "fit_at", fail_at_two)
    result = sm.scan(weak_signal[0], lower=1, upper=3, points=3)
    assert np.isnan(result.statistic).tolist() == [False, True, False]
    assert "1 of 3 points have no statistic. At the first, the fit with w = 2" in result.warnings[0]
    assert result.to_dict()["statistic"][1] is None


def test_profile_of_amplitude_matches_dense_grid():
    """The frequency is confined near the best fit, and scanned again at a small amplitude."""
    counts = np.random.default_rng(2).poisson(200 * (1 + 0.5 * np.cos(9.0 * TIMES)))
    parameters = {"a": {"value": 0, "min": 0, "max": 1}, "w": {"value": 2, "min": 1, "max": 12}}
    result = sm.scan(
        compile_bins("200*(1 + a*cos(w*T))", parameters, counts), lower=0.05, upper=0.55, points=11
    )
    phases = np.outer(np.linspace(1, 12, 22_001), TIMES)
    means = 200 * (1 + np.multiply.outer(result.values, np.cos(phases)))
    profile = 2 * (means.sum(axis=2) - np.log(means) @ counts).min(axis=1)
    assert np.diff(result.statistic) == pytest.approx(np.diff(profile), abs=1e-3)


@pytest.mark.parametrize(
    "formula", ["exp(-x/g)/g", "g*x + (1 - g)*x^2", "exp(-(x - g)^2)", "1 + g*cos(2*x)"]
)
def test_monotonic_parameters_and_peaks_get_no_restarts(formula):
    parameters = {"g": {"value": 0.5, "min": 0.1, "max": 0.9}}
    likelihood = compile_events(formula, parameters, np.array([0.2, 0.7]), 1)
    assert len(likelihood.hints.restarts) == 0
    assert likelihood.structure.phases is None
