"""Intervals, contours and tests against closed forms and SciPy's root finder."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import specmodel as sm
from specmodel._utils.gaussian import compute_log_normal_tail
from tests.helpers.random_models import compile_native_model

SIGNAL_PARAMETER = {"s": {"value": 1, "min": 0}}


def compile_counting_model(observed, background, parameter=SIGNAL_PARAMETER["s"]):
    return compile_native_model({"s": parameter}, {"s": "s", "b": background}, observed)


def compute_deviance(count, mean):
    return 2 * (mean - count + special.xlogy(count, count / mean))


def compute_exact_cls(count, b, s):
    q = (
        compute_deviance(count, s + b) - compute_deviance(count, max(count, b))
        if count - b < s
        else 0
    )
    asimov = compute_deviance(b, s + b)
    x = math.sqrt(q) - math.sqrt(asimov) if q <= asimov else (q - asimov) / 2 / math.sqrt(asimov)
    return math.exp(stats.norm.logsf(x + math.sqrt(asimov)) - stats.norm.logsf(x))


@given(st.floats(-40, 1e4))
def test_log_tail_equals_scipy(z):
    assert compute_log_normal_tail(z) == pytest.approx(special.log_ndtr(-z), rel=1e-12, abs=1e-15)


@given(st.floats(-1, 9), st.floats(-4, 6), st.sampled_from([0.68, 0.9, 0.95, 0.999]))
def test_limit_of_count(exponent, excess, cl):
    b = 10**exponent
    count = max(round(b + excess * math.sqrt(b)), 0)
    width = math.sqrt(b) + 1
    root = optimize.brentq(
        lambda s: compute_exact_cls(count, b, s) - 1 + cl, 1e-2 * width, 99 * width
    )
    result = sm.limit(compile_counting_model(count, b), cl=cl, method="asymptotic")
    assert result.limit == pytest.approx(root, rel=2e-5)
    for index, limit in enumerate(result.limit_expected):
        expected = sm.cls(
            compile_counting_model(count, b), mu=limit, method="asymptotic"
        ).cls_expected[index]
        assert expected == pytest.approx(1 - cl, rel=1e-4)


@pytest.mark.parametrize(("count", "b", "s"), [(1000, 5000, 30), (5000, 5000, 4000), (9, 4, 2)])
def test_cls_far_in_tails(count, b, s):
    assert sm.cls(compile_counting_model(count, b), mu=s, method="asymptotic").cls == pytest.approx(
        compute_exact_cls(count, b, s), rel=1e-6
    )


@pytest.mark.parametrize("minimizer", ["newton", "minuit"])
@pytest.mark.parametrize("b", [1e-12, 1e-30])
def test_background_near_zero(b, minimizer):
    likelihood = compile_native_model(
        SIGNAL_PARAMETER | {"c": {"value": 3}}, {"s": ["s", 0], "b": [b, "c"]}, [2, 5]
    )
    for variant in (likelihood, likelihood.with_fixed({"c": 5})):
        z = sm.significance(variant, minimizer=minimizer, method="asymptotic").z
        assert z == pytest.approx(math.sqrt(compute_deviance(2, b)))


def test_no_background_with_events():
    assert sm.cls(compile_counting_model(3, 0), mu=8, method="asymptotic").cls == pytest.approx(
        compute_exact_cls(3, 1e-300, 8), rel=1e-6
    )
    with pytest.raises(sm.AnalysisError, match="impossible with s = 0: bin 0 of channel 'region'"):
        sm.significance(compile_counting_model(3, 0), method="asymptotic")


@pytest.mark.parametrize("bounds", [{"min": -9}, {"min": 0.5}, {"min": 0, "max": 2}, {}])
def test_limit_does_not_depend_on_range(bounds):
    for count in (15, 29):
        result = sm.limit(
            compile_counting_model(count, 20, {"value": 1} | bounds), method="asymptotic"
        )
        assert compute_exact_cls(count, 20, result.limit) == pytest.approx(0.05, rel=1e-5)
        assert ("beyond the declared range" in " ".join(result.warnings)) == ("max" in bounds)


def test_signal_degenerate_with_background_has_no_limit():
    likelihood = compile_native_model(
        SIGNAL_PARAMETER | {"b": {"value": 5}}, {"s": "s", "b": "b"}, 7
    )
    assert sm.cls(likelihood, method="asymptotic").cls == pytest.approx(1)
    with pytest.raises(sm.AnalysisError, match="no value of s is excluded"):
        sm.limit(likelihood, method="asymptotic")


def test_blind_model_gives_expected_results():
    blind = compile_counting_model(None, 9.4, {"value": 17.3, "min": 0})
    assert sm.significance(blind, method="asymptotic").z == pytest.approx(4.5986, abs=1e-4)
    assert sm.fit(blind, at={"s": 4}).parameters["s"].value == pytest.approx(4, abs=1e-4)
    limit = sm.limit(blind, method="asymptotic")
    assert limit.limit == pytest.approx(limit.limit_expected[2])
    assert "Blind" in limit.warnings[0]
    assert sm.limit(
        compile_counting_model(30, 9.4), asimov=True, method="asymptotic"
    ).limit == pytest.approx(limit.limit)


def test_blind_channel_uses_yields_fitted_to_unblinded_channels():
    channels = {
        "control": {"observed": 400, "samples": {"b": {"yields": "10 * b"}}},
        "search": {"observed": 1, "blind": True, "samples": {"x": {"yields": "s + b"}}},
    }
    fit = sm.fit(compile_native_model({"s": {"value": 6}, "b": {"value": 9}}, channels=channels))
    assert (fit.parameters["s"].value, fit.parameters["b"].value) == pytest.approx(
        (6, 40), abs=1e-4
    )


def test_interval_at_parameter_bound_warns():
    result = sm.interval(compile_counting_model(0, 0), method="profile")
    assert (result.lower, result.upper) == pytest.approx((0, 0.5))
    assert "lower end is the bound" in " ".join(result.warnings)


def test_range_option_overrides_bounds():
    best = sm.fit(compile_counting_model(15, 20), range={"s": (-10, 10)}).parameters["s"]
    assert best.value == pytest.approx(-5, abs=1e-4)


def test_interval_with_gap():
    result = sm.interval(
        compile_native_model({"c": {"value": 1}}, {"x": "100 + 100 * c**2"}, 500), method="profile"
    )
    endpoints = [
        optimize.brentq(lambda c: compute_deviance(500, 100 + 100 * c * c) - 1, *r)
        for r in ((1, 2), (2, 3))
    ]
    assert np.ravel(result.spans) == pytest.approx([-endpoints[1], -endpoints[0], *endpoints])
    assert (result.lower, result.upper) == pytest.approx((-endpoints[1], endpoints[1]))


def test_scan():
    result = sm.scan(compile_counting_model(25, 9), points=7)
    assert result.statistic == pytest.approx(
        [compute_deviance(25, s + 9) for s in result.values], abs=1e-8
    )
    assert (result.statistic[0], result.statistic[-1]) == pytest.approx((9, 9))


def test_annular_region_has_two_contour_lines():
    parameters = {"x": {"value": 1}, "y": {"value": 0.5}}
    result = sm.contour(
        compile_native_model(parameters, {"n": "20 + 10 * (x**2 + y**2)"}, 60), poi=["x", "y"]
    )
    assert len(result.lines) == 2
    points = np.array(result.points)
    assert compute_deviance(60, 20 + 10 * (points**2).sum(axis=1)) == pytest.approx(
        result.threshold, abs=1e-5
    )
    assert np.histogram(np.arctan2(*points.T), 8, (-math.pi, math.pi))[0].min() > 4


def test_contour_follows_bound():
    parameters = SIGNAL_PARAMETER | {"b": {"value": 5, "min": 0}}
    result = sm.contour(
        compile_native_model(parameters, {"n": ["s + b", "b"]}, [20, 30]), poi=["s", "b"]
    )
    s, b = np.array(result.points).T
    t = (
        compute_deviance(20, s + b)
        + compute_deviance(30, b)
        - compute_deviance(20, 25)
        - compute_deviance(30, 25)
    )
    assert t[s > 1e-9] == pytest.approx(result.threshold, abs=1e-5)
    assert t[s <= 1e-9].max() == pytest.approx(result.threshold, abs=1e-5)
    assert (s > 1e-9).sum() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poi": "S"}, "Did you mean 's'"),
        ({"fix": {"s": 2}}, "must float"),
        ({"fix": {"s": -1}, "poi": "s"}, "fixed|outside its range"),
        ({"mask": ["regoin"]}, "Did you mean 'region'"),
        ({"cl": 95}, "option 'cl' is 95"),
        ({"level": 0.9}, "no option 'level'"),
    ],
)
def test_invalid_options_raise_descriptive_errors(options, message):
    with pytest.raises(sm.SpecmodelError, match=message):
        sm.limit(compile_counting_model(5, 3), **options)
