"""The likelihood against pyhf, SciPy and finite differences."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from iminuit import Minuit
from scipy import stats

import specmodel as sm
from specmodel.bayes.metric import create_identity_metric
from specmodel.bayes.target import TargetDensity
from specmodel.bayes.transforms import AxisTransforms
from specmodel.expressions import FUNCTIONS, parse_formula
from tests.helpers.random_models import (
    compile_native_model,
    create_random_workspace,
    draw_random_point,
)

seeds = st.integers(0, 10**6)


def differentiate_numerically(function, point, step=1e-5):
    return np.array(
        [function(point + h) - function(point - h) for h in step * np.eye(len(point))]
    ) / (2 * step)


def assert_derivatives(likelihood, point):
    gradient, hessian = likelihood.gradient(point), likelihood.hessian(point)
    for exact, function in ((gradient, likelihood.nll), (hessian, likelihood.gradient)):
        tolerance = 1e-7 * (1 + abs(exact).max())
        assert exact == pytest.approx(
            differentiate_numerically(function, point), rel=1e-5, abs=tolerance
        )
    assert_chains_agree(likelihood, np.asarray(point), gradient)


def assert_chains_agree(likelihood, point, gradient):
    """Check that the separate MCMC kernel gives the same NLL and `gradient` at `point`."""
    bounds = np.full(len(point), np.inf)
    target = TargetDensity(replace(likelihood, lower=-bounds, upper=bounds))
    axes = AxisTransforms(target.lower, target.upper, np.zeros(target.size), np.ones(target.size))
    with target.open_density(axes, create_identity_metric(target.size)) as density:
        density.parameter_values[:] = point
        result = density.evaluate(point[target.free])
    assert result.potentials[0] + target.constant == pytest.approx(likelihood.nll(point))
    assert result.gradients[0] == pytest.approx(gradient[target.free], rel=1e-9, abs=1e-9)


def replace_interpolation(spec, codes):
    data = spec.to_dict()
    for channel in data["channels"].values():
        for sample in channel["samples"].values():
            for modifier in sample.get("modifiers", {}).values():
                if modifier["type"] in codes:
                    modifier["interpolation"] = codes[modifier["type"]]
    return sm.load(data)


@given(seeds, st.sampled_from(["code4", "code1"]), st.sampled_from(["code4p", "code0"]))
def test_value_equals_pyhf_and_derivatives_equal_differences(seed, rate_code, shape_code):
    pyhf = pytest.importorskip("pyhf")
    workspace, codes = (
        create_random_workspace(seed, size=0.08),
        {"normsys": rate_code, "histosys": shape_code},
    )
    settings = {kind: {"interpcode": code} for kind, code in codes.items()}
    peer = pyhf.Workspace(workspace, validate=False)
    model = peer.model(modifier_settings=settings, validate=False)
    likelihood = sm.compile(replace_interpolation(sm.load(workspace), codes))
    point = draw_random_point(likelihood, np.random.default_rng(seed))
    pyhf_point = [point[likelihood.index(name)] for name in model.config.par_names]
    assert likelihood.nll(point) == pytest.approx(
        -model.logpdf(pyhf_point, peer.data(model))[0], abs=1e-9
    )
    assert_derivatives(likelihood, point)


@pytest.mark.parametrize(("a", "shift"), [(0.5, 2.0), (-0.5, -1.0), (2.0, 12.0), (-2.0, 0.0)])
def test_code2_is_parabola_continued_by_its_tangents(a, shift):
    shape = {"type": "histosys", "hi": 25, "lo": 19, "interpolation": "code2"}
    likelihood = compile_native_model(
        {"a": {"value": 0}}, {"b": {"yields": 20, "modifiers": {"a": shape}}}, 20
    )
    assert likelihood.expected([a])["region"]["b"] == pytest.approx([20 + shift])
    assert_derivatives(likelihood, np.array([a]))


def test_one_parameter_may_drive_several_modifiers_of_sample():
    rate = {"type": "normsys", "parameter": "a", "hi": 1.2, "lo": 0.7}
    shape = {"type": "histosys", "parameter": "a", "hi": 25, "lo": 19}
    modifiers = {
        "one": rate,
        "two": rate,
        "three": rate | {"interpolation": "code1"},
        "four": shape,
        "five": shape | {"interpolation": "code0"},
        "six": {"type": "formula", "formula": "2 * a * mu * mu"},
    }
    parameters = {"a": {"value": 1}, "mu": {"value": 1}}
    likelihood = compile_native_model(parameters, {"b": {"yields": 20, "modifiers": modifiers}}, 90)
    assert likelihood.expected()["region"]["b"] == pytest.approx([30 * 1.2**3 * 2])
    assert_derivatives(likelihood, np.array([0.6, 1.3]))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_function(function):
    call = f"{function.name}({', '.join(['a * b / 2', 'a + b'][: function.arity])})"
    text = f"5 + {call} * (a - b) / (1 + a ** 2) - b"
    likelihood = compile_native_model(
        {"a": {"value": 0.7}, "b": {"value": 0.4}}, {"x": "whole"}, 9, definitions={"whole": text}
    )
    mean = parse_formula(text).evaluate({"a": 0.7, "b": 0.4})
    assert likelihood.nll() == pytest.approx(-stats.poisson.logpmf(9, mean), abs=1e-12)
    assert_derivatives(likelihood, likelihood.create_point())


COVARIANCE = [[2.0, 0.6], [0.6, 1.0]]
A, B = 1.3, 0.4
AUXILIARY = [
    ({"type": "poisson", "observed": 7, "mean": "3 * a"}, stats.poisson.logpmf(7, 3 * A)),
    ({"type": "poisson", "observed": 0, "mean": "a + b"}, -(A + B)),
    (
        {"type": "scaled_poisson", "observed": 2, "error": 0.5, "mean": "a"},
        stats.poisson.logpmf(16, 8 * A),
    ),
    (
        {"type": "scaled_poisson", "observed": 2, "error": 0.5, "mean": "a * b"},
        stats.poisson.logpmf(16, 8 * A * B),
    ),
    (
        {"type": "normal", "observed": 2, "mean": "3 * a", "sigma": 0.7},
        stats.norm.logpdf(2, 3 * A, 0.7),
    ),
    (
        {"type": "normal", "observed": 2, "mean": "-a", "sigma": "a * b"},
        stats.norm.logpdf(2, -A, A * B),
    ),
    (
        {"type": "lognormal", "observed": 2, "median": "a", "sigma": "b"},
        stats.lognorm.logpdf(2, B, scale=A),
    ),
    (
        {"type": "binomial", "observed": 3, "trials": 11, "probability": "a * b"},
        stats.binom.logpmf(3, 11, A * B),
    ),
    (
        {"type": "binomial", "observed": 11, "trials": 11, "probability": "b"},
        stats.binom.logpmf(11, 11, B),
    ),
    (
        {
            "type": "multivariate_normal",
            "observed": [1, 2],
            "mean": ["a", "a * b"],
            "covariance": COVARIANCE,
        },
        stats.multivariate_normal.logpdf([1, 2], [A, A * B], COVARIANCE),
    ),
]


@pytest.mark.parametrize(("measurement", "log_density"), AUXILIARY)
def test_auxiliary_measurements_equal_scipy(measurement, log_density):
    parameters = {"a": {"value": A}, "b": {"value": B}}
    likelihood = compile_native_model(
        parameters, {"x": ["a", "b"]}, [0, 0], auxiliary={"m": measurement}
    )
    assert likelihood.nll() == pytest.approx(A + B - log_density, abs=1e-12)
    assert_derivatives(likelihood, likelihood.create_point())
    on_asimov = likelihood.with_data(likelihood.asimov())
    assert on_asimov.gradient() == pytest.approx([0, 0], abs=1e-12)


@pytest.mark.parametrize(("kind", "constraint"), [("staterror", "poisson"), ("shapesys", "normal")])
def test_alternative_per_bin_constraint(kind, constraint):
    modifier = {"type": kind, "errors": 4, "constraint": constraint}
    samples = {"s": "s", "b": {"yields": 20, "modifiers": {"g": modifier}}}
    term = {"poisson": stats.poisson.logpmf(25, 27.5), "normal": stats.norm.logpdf(1, 1.1, 0.2)}
    nll = compile_native_model({"s": {"value": 3}}, samples, 30).nll({"g[0]": 1.1})
    assert nll == pytest.approx(-stats.poisson.logpmf(30, 25) - term[constraint])


def test_derivatives_where_factor_is_zero():
    likelihood = sm.compile(sm.load(create_random_workspace(3)))
    point = draw_random_point(likelihood, np.random.default_rng(0))
    point[likelihood.index("mu")] = 0.0
    assert_derivatives(likelihood, point)


def test_negative_mean_gives_infinite_nll_with_zero_events():
    assert compile_native_model({"s": {"value": 1}}, {"s": "s"}, 0).nll([-1.0]) == math.inf


def test_likelihood_is_iminuit_cost_function(examples):
    likelihood = sm.compile(sm.load(examples / "h4l.json"))
    for minuit in (Minuit(likelihood, likelihood.start), Minuit(likelihood, s=17, b=9, k=37.6)):
        minuit.migrad().hesse()
        assert minuit.valid and minuit.fixed["k"] and minuit.ngrad
        assert (minuit.values["s"], minuit.errors["s"]) == pytest.approx((15.6, 5.02494), rel=3e-3)


def test_results_are_identical_across_key_order_threads_and_pickling():
    spec = sm.load(create_random_workspace(5))

    def reverse_keys(data):
        return (
            {k: reverse_keys(data[k]) for k in reversed(data)} if isinstance(data, dict) else data
        )

    likelihood = sm.compile(spec)
    copies = [likelihood] * 6 + [
        sm.compile(sm.load(reverse_keys(spec.to_dict()))),
        pickle.loads(pickle.dumps(likelihood)),
    ]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda variant: sm.fit(variant).to_dict(), copies))
    assert all(result == results[0] for result in results)
