"""The default method against closed forms and many toys, and how it chooses."""

import json
import math

import numpy as np
import pytest
from scipy import optimize, stats

import specmodel as sm
from benchmarks.calibration import compare_random_model, create_normsys
from specmodel.frequentist.calibration import mark_grid_point
from tests.helpers.unbinned_models import compile_unbinned_model, create_normal


def create_counting_spec(observed, background, uncertainty=0.0, signal=1.0, start=1.0):
    modifiers = {"norm": create_normsys(uncertainty)} if uncertainty else {}
    samples = {
        "signal": {"yields": signal, "modifiers": {"mu": {"type": "normfactor"}}},
        "background": {"yields": background, "modifiers": modifiers},
    }
    parameters = {name: {"constraint": "unit_normal"} for name in modifiers}
    return {
        "specmodel": 1,
        "poi": ["mu"],
        "parameters": {"mu": {"value": start, "min": 0}, **parameters},
        "channels": {"search": {"observed": observed, "samples": samples}},
    }


def compile_counting_model(*arguments, **keywords):
    return sm.compile(sm.load(create_counting_spec(*arguments, **keywords)))


def compute_exact_limit(observed, background):
    def compute_excess(s):
        return stats.poisson.cdf(observed, s + background) / tail - 0.05

    tail = stats.poisson.cdf(observed, background)
    return optimize.brentq(compute_excess, 0, 1000)


@pytest.mark.parametrize(("observed", "background"), [(0, 3.5), (5, 5), (60, 50)])
def test_single_count_is_summed(observed, background):
    likelihood = compile_counting_model(observed, background)
    result, formula = sm.limit(likelihood), sm.limit(likelihood, method="asymptotic")
    assert (result.method, formula.method, formula.asymptotic) == ("exact", "asymptotic", None)
    assert result.limit == pytest.approx(compute_exact_limit(observed, background), rel=1e-5)
    nested = result.to_dict()["asymptotic"]
    assert (nested["limit"], nested["limit_expected"]) == (formula.limit, [*formula.limit_expected])
    assert f"{formula.limit:.5g}" in str(result)


@pytest.mark.parametrize("background", [0.01, 0.5, 3.5, 12])
@pytest.mark.parametrize("uncertainty", [1e-4, 0.1])
def test_no_events_over_uncertain_background(background, uncertainty):
    result = sm.limit(compile_counting_model(0, background, uncertainty))
    assert (result.method, result.is_bound) == ("toys", False)
    assert result.limit == pytest.approx(-math.log(0.05), rel=0.02)


def test_excess_far_above_band():
    result = sm.limit(compile_counting_model(40, 1, 0.05))
    # The nuisance parameter breaks the tie at 40 events.
    assert compute_exact_limit(39, 1) * 0.99 < result.limit < compute_exact_limit(40, 1) * 1.01


@pytest.mark.parametrize("index", [1, 2, 3, 13])
def test_random_models_meet_the_contract(index):
    for comparison in compare_random_model(index, 2000):
        assert comparison.default == pytest.approx(float(comparison.is_limit), abs=0.1), comparison


@pytest.mark.parametrize("analysis", [sm.limit, sm.cls, sm.significance])
def test_high_counts_keep_the_formula(analysis):
    likelihood = compile_counting_model(10_300, 10_000, 0.02, signal=500)
    result, formula = analysis(likelihood), analysis(likelihood, method="asymptotic")
    assert (result.method, result.toys, result.warnings) == ("asymptotic", None, ())
    assert result.asymptotic == formula


@pytest.mark.parametrize(("background", "method"), [(4, "toys"), (400, "asymptotic")])
def test_result_depends_on_no_unit_start_or_worker_count(background, method):
    expected = sm.limit(compile_counting_model(background, background, 0.05), workers=1)
    scaled = compile_counting_model(background, background, 0.05, signal=1e-6, start=3e9)
    result = sm.limit(scaled, workers=2)
    assert result.method == expected.method == method
    assert 1e-6 * result.limit == pytest.approx(expected.limit, rel=1e-4)


def test_asimov_data_give_the_median_experiment():
    likelihood = compile_counting_model(0, 0.9, signal=6.2)
    assert 6.2 * sm.limit(likelihood, asimov=True).limit == pytest.approx(
        compute_exact_limit(1, 0.9)
    )
    result = sm.cls(likelihood, asimov=True)
    assert result.cls == pytest.approx(stats.poisson.cdf(1, 7.1) / stats.poisson.cdf(1, 0.9))
    expected_p_value = stats.poisson.sf(stats.poisson.median(7.1) - 1, 0.9)
    assert sm.significance(likelihood, asimov=True).p_value == pytest.approx(expected_p_value)


def test_unbinned_model_without_background():
    samples = {"s": ("s", create_normal(5, 1))}
    result = sm.limit(compile_unbinned_model(samples, {"s": (1, 0)}, events={"x": []}), toys=30)
    assert result.limit == pytest.approx(-math.log(0.05), rel=1e-3)


def test_few_events_in_a_floating_peak():
    """Three close events over a background of 0.1: the local test is nearly a count."""
    samples = {"s": ("s", create_normal("m", 0.3)), "b": (0.1, {"type": "uniform"})}
    parameters = {"s": (1, 0), "m": (3, 1, 9)}
    likelihood = compile_unbinned_model(samples, parameters, events={"x": [4.8, 5.0, 5.3]})
    result = sm.significance(likelihood, toys=200)
    assert result.method == "toys"
    assert result.z < result.local_z
    low, high = stats.norm.isf(stats.poisson.sf(2, 0.01 * np.array([3.0, 0.3])))
    assert low < result.local_z < high  # three events in a window of 10 and of 1 sigma


def test_python_likelihood_without_sampler_says_so():
    def compute_nll(values, count):
        return values["s"] + 0.05 - count * np.log(values["s"] + 0.05)

    arguments = {"parameters": {"s": {"value": 1, "min": 0}}, "data": 1, "poi": "s"}
    result = sm.significance(sm.make_likelihood(compute_nll, **arguments))
    assert result.method == "asymptotic"
    assert "has no 'sample'" in " ".join(result.warnings)
    likelihood = sm.make_likelihood(
        compute_nll, **arguments, sample=lambda values, rng: rng.poisson(values["s"] + 0.05)
    )
    result = sm.significance(likelihood, toys=200)
    assert abs(result.p_value - stats.poisson.sf(0, 0.05)) < 4 * result.p_value_error < 0.04


@pytest.mark.parametrize("analysis", [sm.cls, sm.limit])
@pytest.mark.parametrize(
    ("signal", "method"), [(0.5, "asymptotic"), (4, "toys"), (40, "asymptotic")]
)
def test_grid_point_has_toys_only_near_the_line(analysis, signal, method):
    with mark_grid_point():
        result = analysis(compile_counting_model(2, 2, 0.1, signal=signal))
    assert result.method == method
    assert ("exclusion line" in " ".join(result.warnings)) == (method == "asymptotic")


def test_published_result_records_its_method(tmp_path):
    path = tmp_path / "published.json"
    sm.publish(create_counting_spec(4, 1, 0.2), path, add=["limit", "cls", "significance"])
    for record in json.loads(path.read_text())["results"].values():
        assert (record["method"], record["asymptotic"]["method"]) == ("toys", "asymptotic")
    verification = sm.verify(path)
    assert (verification.problems, verification.warnings) == ((), ())


@pytest.mark.parametrize(
    ("value", "options", "method"),
    [
        (2.996, {}, "exact"),
        (1.984, {}, "asymptotic"),
        (2.5, {}, None),
        (1.984, {"method": "auto"}, None),
        (2.996, {"method": "asymptotic"}, None),
    ],
)
def test_quote_without_method_may_match_either(value, options, method):
    spec = create_counting_spec(0, 0.05) | {
        "analyses": {"upper": {"type": "limit", **options}},
        "results": {"upper": {"quoted": {"limit": {"value": value, "tolerance": 0.001}}}},
    }
    verification = sm.verify(spec)
    assert verification.verified == bool(method)
    assert not method or f"yes  {method}" in str(verification)
    assert bool(verification.warnings) == (method == "asymptotic")
