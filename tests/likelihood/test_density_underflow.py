"""Unbinned fits in which the density at an event underflows, against closed-form estimates."""

import numpy as np
import pytest

import specmodel as sm

PEAK = np.random.default_rng(1).normal(125, 1.5, 100)
LIFETIMES = np.random.default_rng(1).exponential(2, 100)


def compile_model(events, parameters, density):
    channel = {
        "observables": {"x": {"min": 0, "max": 200}},
        "observed": {"events": {"x": events.tolist()}},
        "samples": {"all": {"yields": "n", "density": density}},
    }
    parameters = {"n": {"value": 50, "min": 0}, **parameters}
    spec = {"specmodel": 1, "poi": ["n"], "parameters": parameters, "channels": {"c": channel}}
    return sm.compile(sm.load(spec))


def compile_normal(events, mean, sigma):
    parameters = {"mean": {"value": mean}, "sigma": {"value": sigma, "min": 0}}
    return compile_model(events, parameters, {"type": "normal", "mean": "mean", "sigma": "sigma"})


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
@pytest.mark.parametrize(("mean", "sigma"), [(50, 1), (125, 1e-3), (125, 1e-9), (0, 1e-6)])
def test_normal_fits_from_underflowing_start(mean, sigma, minimizer):
    best = sm.fit(compile_normal(PEAK, mean, sigma), minimizer=minimizer).parameters
    assert best["mean"].value == pytest.approx(PEAK.mean(), abs=1e-4)
    assert best["sigma"].value == pytest.approx(PEAK.std(), abs=1e-4)


@pytest.mark.parametrize("rate", [1e3, 1e9, -50])
def test_exponential_fits_from_underflowing_start(rate):
    density = {"type": "exponential", "rate": "rate"}
    best = sm.fit(compile_model(LIFETIMES, {"rate": {"value": rate}}, density)).parameters
    assert best["rate"].value == pytest.approx(1 / LIFETIMES.mean(), rel=1e-5)


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
@pytest.mark.parametrize("sigma", [1, 2, 5])
def test_outlier_that_underflows_at_minimum_is_error(sigma, minimizer):
    events = np.append(np.random.default_rng(1).normal(100, 1, 5000), 160)
    with pytest.raises(sm.AnalysisError, match="has an event at x = 160"):
        sm.fit(compile_normal(events, 100, sigma), minimizer=minimizer)


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
def test_outlier_just_above_underflow_fits(minimizer):
    events = np.append(np.random.default_rng(1).normal(100, 1, 2000), 148)
    assert 31 < (148 - events.mean()) / events.std() < 34
    best = sm.fit(compile_normal(events, 100, 5), minimizer=minimizer).parameters
    assert best["sigma"].value == pytest.approx(events.std(), rel=1e-5)


@pytest.mark.parametrize(
    ("mean", "sigma"), [(100, 1e6), (100, 1e18), (-1e3, 1e15), (-1e17, 1e9), (1e18, 1e13)]
)
def test_wide_normal_equals_its_exponential_limit(mean, sigma):
    slope = (mean - 100) / sigma**2
    area = 200 * (np.sinh(100 * slope) / (100 * slope) if slope else 1.0)
    expected = 50 - np.sum(np.log(50 / area) + slope * (PEAK - 100))
    assert compile_normal(PEAK, mean, sigma).nll() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("sigma", [1e4, 1e5, 1e6, 1e9, 1e12])
def test_normal_fits_from_a_start_far_wider_than_the_range(sigma):
    best = sm.fit(compile_normal(PEAK, 125, sigma)).parameters
    assert best["sigma"].value == pytest.approx(PEAK.std(), abs=1e-4)
