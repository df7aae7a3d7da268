"""Impacts, pulls and pre-fit yields use each side's own width of an asymmetric constraint."""

import math

import pytest

import specmodel as sm

SPLIT_NORMAL = {
    "type": "normal",
    "observed": 0,
    "mean": "min(k - 1, 0) / 0.05 + max(k - 1, 0) / 0.2",
    "sigma": 1,
}
LOG_NORMAL = {"type": "lognormal", "observed": 1, "median": "k", "sigma": 0.2}


def compile_counting_model(measurement, control_count=None):
    channels = {"SR": {"observed": 130, "samples": {"all": {"yields": "10 * r + 100 * k"}}}}
    if control_count:
        channels["CR"] = {"observed": control_count, "samples": {"all": {"yields": "1000 * k"}}}
    spec = {
        "specmodel": 1,
        "poi": ["r"],
        "parameters": {"r": {"value": 1}, "k": {"value": 1, "min": 0.1}},
        "channels": channels,
        "auxiliary": {"k_measurement": measurement},
    }
    return sm.compile(sm.load(spec))


@pytest.mark.parametrize(
    ("measurement", "up", "down"),
    [(SPLIT_NORMAL, 0.2, 0.05), (LOG_NORMAL, math.expm1(0.2), -math.expm1(-0.2))],
)
def test_impacts_and_yields_use_both_widths(measurement, up, down):
    likelihood = compile_counting_model(measurement)
    impact = sm.impacts(likelihood).parameters["k"]
    shifts = (impact.prefit_up, impact.prefit_down, impact.postfit_up, impact.postfit_down)
    assert shifts == pytest.approx((-10 * up, 10 * down) * 2, rel=1e-4)
    error = sm.yields(likelihood).channels["SR"].prefit.total.error
    assert error == pytest.approx(100 * (up + down) / 2, rel=1e-4)


@pytest.mark.parametrize(("control_count", "width"), [(1200, 0.2), (900, 0.05)])
def test_pull_uses_width_on_side_of_fit(control_count, width):
    impact = sm.impacts(compile_counting_model(SPLIT_NORMAL, control_count)).parameters["k"]
    assert impact.pull == pytest.approx((impact.value - 1) / width, rel=1e-5)
    assert impact.constraint == pytest.approx(impact.error / width, rel=1e-5)
